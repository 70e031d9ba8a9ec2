"""The public functions. They print nothing, and raise the errors of `ptebuild.errors`."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from toolchain import __version__
from toolchain.errors import UsageError, VerificationError
from toolchain.executors.choose import ExecutorName
from toolchain.output.manifest import Manifest
from toolchain.output.verify import verify_folder
from toolchain.pipeline.build import BuildOptions, BuildResult, build_recipe
from toolchain.pipeline.rebuild import Rebuilt
from toolchain.pipeline.rebuild import rebuild as rebuild_output
from toolchain.progress import Progress
from toolchain.recipe.load import load_recipe, user_path
from toolchain.remote import remote_or_none

_Path = str | os.PathLike[str]


def build(
    recipe: _Path,
    *,
    out: _Path = "dist",
    executor: ExecutorName = "auto",
    targets: Sequence[str] = (),
    jobs: int | None = None,
    locked: bool = False,
    offline: bool = False,
    no_cache: bool = False,
    baseline: _Path | None = None,
    remote: str | None = None,
    progress: Progress | None = None,
) -> BuildResult:
    """Build a recipe, given by path or by shipped name, as `ptebuild build` does."""
    if jobs is not None and jobs < 1:
        raise UsageError("`jobs` has to be at least 1.")
    options = BuildOptions(
        out=Path(out),
        executor=executor,
        targets=[targets] if isinstance(targets, str) else targets,
        jobs=jobs,
        locked=locked,
        offline=offline,
        no_cache=no_cache,
        baseline=None if baseline is None else Path(baseline),
    )
    with remote_or_none(remote) as far:
        way = far.build if far else build_recipe
        result = way(load_recipe(recipe), options, progress or Progress())
    if result.error:
        raise result.error
    return result


@dataclass(frozen=True)
class Verification:
    manifest: Manifest
    rebuilt: list[Rebuilt]  # empty without `rebuild`


def verify(
    folder: _Path,
    *,
    rebuild: bool = False,
    from_plan: bool = False,
    sources: Mapping[str, _Path] | None = None,
    executor: ExecutorName = "auto",
    jobs: int | None = None,
    offline: bool = False,
    remote: str | None = None,
    progress: Progress | None = None,
) -> Verification:
    """Check an output, as `ptebuild verify` does. `sources` says where local sources now are."""
    manifest = verify_folder(Path(folder))
    if not (rebuild or from_plan):
        return Verification(manifest, [])
    with remote_or_none(remote) as far:
        rebuilt = (far.rebuild if far else rebuild_output)(
            Path(folder),
            manifest,
            progress or Progress(),
            from_plan=from_plan,
            sources={role: user_path(path) for role, path in (sources or {}).items()},
            executor=executor,
            jobs=jobs,
            offline=offline,
        )
    if any(each.verdict == "different" for each in rebuilt):
        listed = "".join(f"\n  {it.file}: {it.verdict}. {it.detail}".rstrip() for it in rebuilt)
        advice = _after_a_difference(Path(folder), manifest)
        raise VerificationError(f"The rebuild does not match {folder}:{listed}\n{advice}")
    return Verification(manifest, rebuilt)


def _after_a_difference(folder: Path, manifest: Manifest) -> str:
    if (version := manifest.builder["version"]) != __version__:
        same = ["pipx", "run", "--spec", f"ptebuild=={version}", "ptebuild"]
        return (
            f"ptebuild {version} made this output, and this is {__version__}, which may give other "
            "bytes. To rebuild with that release, run "
            f"`{shlex.join([*same, 'verify', str(folder), '--rebuild'])}`."
        )
    elsewhere = folder.resolve().with_name(f"{folder.resolve().name}-rebuilt")
    command = ["ptebuild", "build", str(folder / manifest.recipe_file), "--out", str(elsewhere)]
    return f"To see more, run `{shlex.join(command)}` and compare with `ptebuild diff`."
