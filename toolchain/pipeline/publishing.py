"""What a build knows about its samples and its machine, so that its output can leave that out."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from toolchain.executors.base import PACKAGE
from toolchain.output.machine_paths import HOME, MachinePaths
from toolchain.output.privacy import Privacy
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.stages import DRAW
from toolchain.pipeline.walk import Walk


def privacy_of(
    inputs: Inputs,
    walks: Iterable[Walk],
    withheld: Mapping[str, str],
    work: Path,
    recipe_files: Iterable[Path] = (),
) -> Privacy:
    cache = inputs.store.cache.root
    named = {
        Path.home(): HOME,
        **{file.parent.resolve(): "recipe" for file in recipe_files},
        PACKAGE: "ptebuild",
        # A part of the cache may be a link to another disk.
        **{part.resolve(): f"cache/{part.name}" for part in cache.iterdir() if part.is_symlink()},
        cache: "cache",
        work: "work",
        **{path: role for role, path in inputs.paths.items()},
    }
    draws = (walk.results[DRAW].values for walk in walks if DRAW in walk.results)
    samples = (it for drawn in draws for it in (*drawn["calibration"], *drawn["evaluation"]))
    positions = {it["id"]: it["index"] for it in samples}
    return Privacy(inputs.recipe.data.private, MachinePaths(named), positions, withheld)
