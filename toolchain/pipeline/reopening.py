"""Taking up a finished output again, from the recipe and the lock that it holds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from toolchain.errors import SourceError, UsageError
from toolchain.pipeline.attempts import attempt_for
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.plan import Unit, roles_for, select_units
from toolchain.pipeline.stages import Attempt
from toolchain.recipe.code import collect_code
from toolchain.recipe.load import load_recipe
from toolchain.recipe.lock import Lock, read_lock
from toolchain.recipe.schema import Recipe
from toolchain.recipe.shipped import RECIPES
from toolchain.recipe.spelling import unknown
from toolchain.recipe.urls import without_credentials
from toolchain.record.manifest import CPU_REPAIR, Artifact, Manifest
from toolchain.sources.store import SourceStore


def reopen(
    folder: Path,
    manifest: Manifest,
    artifacts: Sequence[Artifact],
    sources: Mapping[str, Path],
    store: SourceStore,
) -> tuple[Inputs, list[Unit]]:
    """`sources` says where local sources now are."""
    loaded = load_recipe(folder / manifest.recipe_file)
    recipe, lock = loaded.recipe, read_lock(folder / manifest.lock_file, Lock)
    units = select_units(recipe, [artifact.label for artifact in artifacts])
    paths = _find_paths(recipe, roles_for(recipe, units), manifest, sources)
    return Inputs(recipe, lock, collect_code(loaded), paths, store), units


def recorded_attempt(inputs: Inputs, unit: Unit, recorded: Artifact) -> Attempt:
    # A recorded recipe states every repair that its release had, so any other was not made.
    repairs = unit.target.repairs
    newer = dict.fromkeys(type(repairs).model_fields.keys() - repairs.model_fields_set, False)
    target = unit.target.model_copy(update={"repairs": repairs.model_copy(update=newer)})
    return replace(
        attempt_for(inputs, replace(unit, target=target), recorded.precision),
        on_cpu=tuple(it["node"] for it in recorded.repairs if it["repair"] == CPU_REPAIR),
    )


def _find_paths(
    recipe: Recipe, roles: list[str], manifest: Manifest, given: Mapping[str, Path]
) -> dict[str, Path]:
    for role, path in given.items():
        if role not in roles:
            raise UsageError(f"--source: {unknown('source', role, roles)}")
        if not path.exists():
            raise UsageError(f"--source {role}: there is no {without_credentials(str(path))}.")
    paths = {role: path.resolve() for role, path in given.items()}
    for role, (_, source) in recipe.sources().items():
        if source.path and role in roles and role not in paths:
            original = Path((manifest.run.get("source_paths") or {}).get(role, source.path))
            # A shipped recipe's files lie wherever this ptebuild is installed.
            shipped = (it for it in original.parents if it.name == RECIPES.name)
            places = [original, *(RECIPES / original.relative_to(it) for it in shipped)]
            if not (found := next(filter(Path.exists, places), None)):
                raise SourceError(
                    f"The {role} source was {original}, which is not on this machine. Point at a "
                    f"copy with `--source {role}=PATH`; its sha256 has to be {source.sha256}."
                )
            paths[role] = found.resolve()
    return paths
