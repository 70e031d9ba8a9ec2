"""Taking up a finished output again, from the recipe and the lock that it holds."""

import glob
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from toolchain.errors import SourceError, UsageError
from toolchain.output.manifest import CPU_REPAIR, Artifact, Manifest
from toolchain.output.resolved import with_real_data_name
from toolchain.pipeline.attempts import attempt_for
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.places import known_places, remember_place
from toolchain.pipeline.stage import Attempt
from toolchain.pipeline.stage_store import adopt, worker_digest
from toolchain.pipeline.units import RolesOf, Unit, roles_for, select_units
from toolchain.recipe.code import collect_code
from toolchain.recipe.load import load_recipe
from toolchain.recipe.lock import Lock, read_lock
from toolchain.recipe.schema import Recipe
from toolchain.recipe.shipped import RECIPES
from toolchain.recipe.spelling import unknown
from toolchain.recipe.urls import without_credentials
from toolchain.store.sources import SourceStore


def reopen(
    folder: Path,
    manifest: Manifest,
    artifacts: Sequence[Artifact],
    sources: Mapping[str, Path],
    store: SourceStore,
    roles_of: RolesOf = roles_for,
) -> tuple[Inputs, list[Unit]]:
    """`sources` says where local sources now are."""
    loaded = load_recipe(folder / manifest.recipe_file)
    recipe, lock = loaded.recipe, read_lock(folder / manifest.lock_file, Lock)
    units = select_units(recipe, [artifact.label for artifact in artifacts])
    paths = _find_paths(recipe, lock, roles_of(recipe, units), sources, store)
    code = collect_code(loaded, is_recorded=True)
    return Inputs(with_real_data_name(recipe, paths), lock, code, paths, store), units


def recorded_attempt(inputs: Inputs, unit: Unit, recorded: Artifact) -> Attempt:
    return replace(
        attempt_for(inputs, unit, recorded.precision),
        aim=recorded.search["aim"] if recorded.search else None,
        on_cpu=tuple(it["node"] for it in recorded.repairs if it["repair"] == CPU_REPAIR),
    )


def recorded_plan(folder: Path, manifest: Manifest, recorded: Artifact, work: Path) -> str | None:
    """A plan names nodes and passes, which only the release that made it is sure to have."""
    file, is_ours = recorded.file_of("plan"), manifest.builder["worker_sha256"] == worker_digest()
    return adopt(folder / file, work) if file and is_ours else None


def _find_paths(
    recipe: Recipe,
    lock: Lock,
    roles: list[str],
    given: Mapping[str, Path],
    store: SourceStore,
) -> dict[str, Path]:
    for role, path in given.items():
        if role not in roles:
            raise UsageError(f"--source: {unknown('source', role, roles)}")
        if not path.exists():
            raise UsageError(f"--source {role}: there is no {without_credentials(str(path))}.")
    paths = {role: path.resolve() for role, path in given.items()}
    for role, (_, source) in recipe.sources().items():
        if not (source.path and role in roles):
            continue
        sha256 = lock.sources[role].sha256
        if role in paths:
            store.local(role, paths[role], sha256)
        else:
            paths[role] = _search(role, source.file_name, sha256, store)
        remember_place(store.cache, sha256, paths[role])
    return paths


def _search(role: str, name: str, sha256: str, store: SourceStore) -> Path:
    places = known_places(store.cache, sha256)
    # A shipped recipe's files lie wherever this ptebuild is installed.
    for place in [*places, *RECIPES.rglob(glob.escape(name))]:
        with suppress(SourceError, OSError):
            if place.exists():
                return store.local(role, place.resolve(), sha256).path
    where = f"The {role} source is a local one, and this machine has not seen it"
    if places:
        fate = "has changed" if os.path.lexists(places[0]) else "is not on this machine"
        where = f"The {role} source was {places[0]}, which {fate}"
    raise SourceError(
        f"{where}. Point at a copy with `--source {role}=PATH`; its sha256 has to be {sha256}."
    )
