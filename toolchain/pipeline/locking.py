"""Keeping a recipe's lock current."""

from collections.abc import Iterator
from pathlib import Path

from toolchain.environment.resolve import resolve_environment
from toolchain.errors import UsageError, VerificationError
from toolchain.output.diff import changes
from toolchain.pipeline import normalization
from toolchain.pipeline.inputs import Inputs, named_wheel
from toolchain.pipeline.repository_fit import require_fit, require_task
from toolchain.recipe.load import RecipeFile
from toolchain.recipe.loaders import Normalization, lacks_normalize
from toolchain.recipe.lock import (
    HubFile,
    Lock,
    LockedSource,
    Request,
    hub_digest,
    lock_text,
    read_lock,
    source_request,
)
from toolchain.recipe.model import Model
from toolchain.recipe.source import Source
from toolchain.store import repository
from toolchain.store.cache import Cache, write_whole
from toolchain.store.sources import Fetched, SourceStore


def lock_path(loaded: RecipeFile, cache: Cache) -> Path:
    beside = loaded.path.with_suffix(".lock")
    if loaded.is_shipped and not beside.exists():
        return cache.folder("locks") / beside.name
    return beside


def current_lock(
    loaded: RecipeFile,
    store: SourceStore,
    *,
    locked: bool = False,
    write: bool = True,
    normalize: Normalization | None = None,
) -> Lock:
    path = lock_path(loaded, store.cache)
    old = read_lock(path, Lock) if path.exists() else None
    sources = {role: source for role, (_, source) in loaded.recipe.sources().items()}
    local = local_sources(loaded, store)
    request = Request.of(loaded.recipe.full_toolchain)
    stale = list(_staleness(old, request, sources, local)) if old else []
    normalize, data = normalize or normalization.of_local_weights(loaded, store), loaded.recipe.data
    needs_one = lacks_normalize(data.loader, data.args)
    if old and needs_one and (not old.normalize or normalize not in (None, old.normalize)):
        stale.append("normalize: to be taken from the weights")
    if old and not stale:
        fitted_to_its_repository(loaded, old, store)
        return old
    listed = "".join(f"\n  {change}" for change in stale)
    if locked:
        state = f"is stale:{listed}\n" if old else "does not exist. "
        raise UsageError(f"--locked, and {path} {state}Run `ptebuild lock` and commit the result.")
    lock = _new_lock(loaded, old, request, sources, local, store)
    fitted_to_its_repository(loaded, lock, store)
    if needs_one:
        normalize = normalize or _normalize_of_a_download(loaded, lock, old, store)
        mean, std = list(normalize.mean), normalize.std
        store.progress.note(f"As the weights say, `normalize` is {{mean: {mean}, std: {std}}}.")
    lock = lock.model_copy(update={"normalize": normalize})
    if write and _may_write(loaded, path):
        write_whole(path, lock_text(lock))
        store.progress.note(f"Updated {path}:{listed}" if old else f"Wrote {path}.")
    return lock


def local_sources(loaded: RecipeFile, store: SourceStore) -> dict[str, Fetched]:
    sources = loaded.recipe.sources()
    local = {
        role: store.local(role, where, sources[role][1].sha256)
        for role, where in loaded.local_paths().items()
    }
    _require_no_link_to(lock_path(loaded, store.cache), local)
    return local


def adopt_lock(loaded: RecipeFile, local: dict[str, Fetched], path: Path, offered: Path) -> None:
    """One that another machine has made, if it pins just this recipe and these sources."""
    lock, request = read_lock(offered, Lock), Request.of(loaded.recipe.full_toolchain)
    sources = {role: source for role, (_, source) in loaded.recipe.sources().items()}
    if stale := next(_staleness(lock, request, sources, local), None):
        raise VerificationError(f"The lock that came back is for another recipe ({stale}).")
    if _may_write(loaded, path) and not (path.exists() and read_lock(path, Lock) == lock):
        write_whole(path, lock_text(lock))


def _may_write(loaded: RecipeFile, path: Path) -> bool:
    return not (loaded.is_shipped and path.parent == loaded.path.parent)


def fitted_to_its_repository(loaded: RecipeFile, lock: Lock, store: SourceStore) -> RecipeFile:
    inputs = Inputs(loaded.recipe, lock, {}, loaded.local_paths(), store)
    if loaded.recipe.model.hub and (files := inputs.repository_at_hand()) is not None:
        return require_fit(loaded, files)
    return loaded


def _normalize_of_a_download(
    loaded: RecipeFile, lock: Lock, old: Lock | None, store: SourceStore
) -> Normalization:
    role = normalization.role_of_the_weights(loaded.recipe)
    if old and old.normalize and old.sources.get(role) == lock.sources[role]:
        return old.normalize
    return normalization.of_remote_weights(loaded, Inputs(loaded.recipe, lock, {}, {}, store))


def _require_no_link_to(lock: Path, local: dict[str, Fetched]) -> None:
    for role, found in local.items():
        for link in (it for it in found.content.listing.links if it.is_dir()):
            if lock.resolve().is_relative_to(link.resolve()):
                raise UsageError(
                    f"{role}: the link {link} leads to the folder that holds the lock, so writing "
                    "the lock would change this source. Remove it, or point it at a subfolder."
                )


def _staleness(
    old: Lock, request: Request, sources: dict[str, Source], local: dict[str, Fetched]
) -> Iterator[str]:
    yield from changes(old.toolchain.model_dump(), request.model_dump(), "toolchain")
    yield from (f"{role}: no longer in the recipe" for role in old.sources if role not in sources)
    for role, source in sources.items():
        if (entry := old.sources.get(role)) is None:
            yield f"{role}: new in the recipe"
            continue
        sha256 = local[role].content.sha256 if role in local else source.sha256 or entry.sha256
        # A repository's version is the commit that its revision stood for.
        version = entry.version if role == "hub" and old.hub_files else source.version
        before = {"origin": entry.origin, "version": entry.version, "sha256": entry.sha256}
        now = {"origin": source.origin, "version": version, "sha256": sha256}
        changed = list(changes(before, now, role))
        if not changed and entry.request != source_request(source):
            changed = [f"{role}: its URLs or its stated sha256 changed"]
        yield from changed


def _new_lock(
    loaded: RecipeFile,
    old: Lock | None,
    request: Request,
    sources: dict[str, Source],
    local: dict[str, Fetched],
    store: SourceStore,
) -> Lock:
    bases = (path.with_suffix(".lock") for path in loaded.files[1:])
    earlier = [*filter(None, [old]), *(read_lock(path, Lock) for path in bases if path.exists())]
    entries, hub_files = {}, dict[str, HubFile]()
    for role, source in sources.items():
        if role == "hub" and isinstance(loaded.recipe.model.hub, str):
            entries[role], hub_files = _lock_repository(loaded.recipe.model, source, earlier, store)
        else:
            entries[role] = _lock_source(role, source, local.get(role), earlier, store)
    own = entries.get("executorch")
    if old and old.toolchain == request and old.sources.get("executorch") == own:
        return old.model_copy(update={"sources": entries, "hub_files": hub_files})
    with store.cache.scratch() as scratch:
        wheel = None
        if own:
            source = sources["executorch"]
            file = local.get("executorch") or store.remote(
                "executorch", source, own.sha256, own.size
            )
            wheel = named_wheel(file.path, scratch)
        indexes = loaded.recipe.toolchain.indexes
        environment = resolve_environment(
            request, store, indexes=indexes, wheel=wheel, earlier=earlier
        )
    return Lock(toolchain=request, environment=environment, sources=entries, hub_files=hub_files)


def _lock_repository(
    model: Model, source: Source, earlier: list[Lock], store: SourceStore
) -> tuple[LockedSource, dict[str, HubFile]]:
    request = source_request(source)
    for lock in earlier:
        if lock.hub_files and lock.sources["hub"].request == request:
            return lock.sources["hub"], lock.hub_files
    listing = repository.describe(str(model.hub), model.revision or "main", store)
    assert model.hub_task
    require_task(model.hub_task, listing.config(store), listing.repository)  # before the weights
    commit, files = listing.commit, repository.pin(listing, store)
    size = sum(file.size for file in files.values())
    locked = LockedSource(
        origin=source.origin, request=request, version=commit, sha256=hub_digest(files), size=size
    )
    return locked, files


def _lock_source(
    role: str, source: Source, local: Fetched | None, earlier: list[Lock], store: SourceStore
) -> LockedSource:
    request, sha256, size = source_request(source), source.sha256, source.size
    known = (lock.sources[role] for lock in earlier if role in lock.sources)
    if local:
        sha256, size = local.content.sha256, local.content.size
    elif not sha256 and (same := next((it for it in known if it.request == request), None)):
        sha256, size = same.sha256, same.size
    elif not sha256 and source.pypi:
        _, sha256, size = store.find_on_index(source, None)
    if not sha256:
        content = store.remote(role, source, None, size).content
        sha256, size = content.sha256, content.size
    return LockedSource(
        origin=source.origin, request=request, version=source.version, sha256=sha256, size=size
    )
