"""Splitting builds into the jobs of an Actions matrix, and joining their outputs again."""

from collections.abc import Sequence
from pathlib import Path

from toolchain.errors import UsageError, VerificationError
from toolchain.output.diff import changes
from toolchain.output.folder import publish
from toolchain.output.machine_paths import MachinePaths
from toolchain.output.manifest import (
    ASSETS_FOLDER,
    MANIFEST_FILE,
    RECIPE_FOLDER,
    Artifact,
    Manifest,
)
from toolchain.output.run import Run
from toolchain.output.verify import verify_folder
from toolchain.pipeline.jobs import draft_of
from toolchain.pipeline.units import select_units
from toolchain.protocol import digest
from toolchain.recipe.load import RecipeFile

MAX_JOBS = 256  # GitHub's limit for one matrix


def matrix_jobs(recipes: dict[str, RecipeFile], max_jobs: int = MAX_JOBS) -> list[dict[str, str]]:
    """`recipes` is keyed by what the user typed, which is what each job has to type again."""
    if len(recipes) > max_jobs:
        raise UsageError(f"{len(recipes)} recipes need more than {max_jobs} jobs; split the list.")
    groups = {given: _sharing_a_calibration(loaded) for given, loaded in recipes.items()}
    while sum(map(len, groups.values())) > max_jobs:
        crowded = max(groups.values(), key=len)
        crowded.sort(key=len, reverse=True)
        smallest = crowded.pop()
        crowded[-1] += smallest
    return [
        {
            "id": f"{recipes[given].recipe.name}-{number}",
            "recipe": given,
            "targets": " ".join(labels),
        }
        for given, each in groups.items()
        for number, labels in enumerate(each, 1)
    ]


def _sharing_a_calibration(loaded: RecipeFile) -> list[list[str]]:
    units = select_units(loaded.recipe)
    groups: list[tuple[set[str], list[int]]] = []
    for position, unit in enumerate(units):
        drafts = (draft_of(unit.target, it) for it in unit.target.precisions_to_try(unit.soc))
        calibrations = {digest(it) for it in drafts if it["quantization"]["kind"] == "static"}
        members = [position]
        for group in [group for group in groups if group[0] & calibrations]:
            groups.remove(group)
            calibrations, members = calibrations | group[0], group[1] + members
        groups.append((calibrations, sorted(members)))
    return [[units[at].label for at in members] for members in sorted(it for _, it in groups)]


def merge_shards(folders: Sequence[Path], out: Path) -> list[tuple[Path, Manifest]]:
    """Each folder is an output, or holds outputs up to two levels down."""
    by_name: dict[str, list[tuple[Path, Manifest]]] = {}
    for folder in folders:
        levels = (sorted(folder.glob("*/" * depth + MANIFEST_FILE)) for depth in range(3))
        if not (found := next(filter(None, levels), None)):
            raise VerificationError(f"{folder} holds no output: a shard is missing.")
        for file in found:
            manifest = verify_folder(file.parent)
            by_name.setdefault(manifest.name, []).append((file.parent, manifest))
    joined = [_join(shards) for shards in by_name.values()]
    return [(publish(out, manifest, files).folder, manifest) for manifest, files in joined]


def _without_paths(run: Run) -> Run:
    """A shard may come from a release that recorded them."""
    kept = run.copy()
    kept.pop("source_paths", None)
    kept.pop("log", None)
    if "warnings" in kept:
        kept["warnings"] = [MachinePaths({}).hidden_in(it) for it in kept["warnings"]]
    if "shards" in kept:
        kept["shards"] = [_without_paths(it) for it in kept["shards"]]
    return kept


def _join(shards: list[tuple[Path, Manifest]]) -> tuple[Manifest, dict[str, Path | bytes]]:
    first_folder, first = shards[0]
    if not first.all_targets:
        raise VerificationError(f"{first_folder} names no target; build it again.")
    shared = first.model_dump(exclude={"artifacts", "run"})
    names = [f"{RECIPE_FOLDER}/{name}" for name in first.recipe_files]
    names += [f"{ASSETS_FOLDER}/{name}" for name in first.assets]
    files: dict[str, Path | bytes] = {name: first_folder / name for name in names}
    artifacts: dict[str, Artifact] = {}
    for folder, manifest in shards:
        differences = list(changes(shared, manifest.model_dump(exclude={"artifacts", "run"})))
        for artifact in manifest.artifacts:
            earlier = artifacts.setdefault(artifact.label, artifact)
            differences += changes(earlier.sha256, artifact.sha256, artifact.file)
            files |= {name: folder / name for name in (artifact.file, *artifact.stage_files)}
        if differences:
            listed = "".join(f"\n  {difference}" for difference in differences[:8])
            raise VerificationError(
                f"{folder} disagrees with another shard:{listed}\n"
                "Build every shard from one commit, with --locked."
            )
    if missing := [label for label in first.all_targets if label not in artifacts]:
        raise VerificationError(
            f"{first.name}: no shard holds {', '.join(missing)}. Add its output."
        )
    ordered = [artifacts[label] for label in first.all_targets]
    runs = [_without_paths(manifest.run) for _, manifest in shards]
    run = Run(
        executor=runs[0].get("executor"),
        open_files_limit=runs[0].get("open_files_limit"),
        peak_open_files=max(it.get("peak_open_files", 0) for it in runs),
        peak_memory_bytes=max(it.get("peak_memory_bytes", 0) for it in runs),
        shards=runs,
    )
    return first.model_copy(update={"artifacts": ordered, "run": run}), files
