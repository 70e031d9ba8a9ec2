"""`--remote`: each command reads the user's files here, and has its work done at the far end."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from toolchain.errors import VerificationError
from toolchain.output.folder import output_folders, publish_copy
from toolchain.output.manifest import Manifest, read_manifest
from toolchain.output.private_report import keep_private_files, private_folder
from toolchain.output.report import REPORT_FILE
from toolchain.output.verify import verify_folder
from toolchain.pipeline import answering, explain
from toolchain.pipeline.build import BuildOptions, BuildResult, note_dropped, require_usable_out
from toolchain.pipeline.locking import adopt_lock, local_sources, lock_path
from toolchain.pipeline.normalization import of_local_weights
from toolchain.pipeline.places import remember_place
from toolchain.pipeline.rebuild import Rebuilt
from toolchain.pipeline.reopening import reopen
from toolchain.pipeline.surroundings import Surroundings
from toolchain.pipeline.units import select_units
from toolchain.progress import Progress
from toolchain.protocol.results import Shown
from toolchain.recipe.load import RecipeFile
from toolchain.recipe.lock import Lock, read_lock
from toolchain.recipe.schema import Recipe
from toolchain.remote import carried
from toolchain.remote.connection import connected
from toolchain.remote.exchange import Exchange
from toolchain.remote.parcels import Parcel
from toolchain.remote.reports import error_from
from toolchain.remote.wire import Channel, Message
from toolchain.store.cache import Cache
from toolchain.store.credentials import to_lend
from toolchain.store.sources import SourceStore

_OUTPUT = "the output"


class Remote:
    """It connects for its first job, and keeps that connection for the others."""

    def __init__(self, destination: str) -> None:
        self._open = ExitStack()
        self._destination, self._cache = destination, Cache.default()
        self._channel: Channel | None = None

    def close(self) -> None:
        self._open.close()

    def lock(self, loaded: RecipeFile, progress: Progress, *, locked: bool, offline: bool) -> Lock:
        store = SourceStore(self._cache, progress, offline)
        around = Surroundings({}, None, of_local_weights(loaded, store))
        with self._exchange_for(loaded, store) as exchange:
            options = {"locked": locked, "offline": offline}
            self._ask_about(loaded, around, exchange, command="lock", options=options)
            return read_lock(exchange.scratch / "arrived.lock", Lock)

    def build(self, loaded: RecipeFile, options: BuildOptions, progress: Progress) -> BuildResult:
        store, name = SourceStore(self._cache, progress, options.offline), loaded.recipe.name
        select_units(loaded.recipe, options.targets)
        require_usable_out(loaded, options.out)
        around = Surroundings.of(loaded, options.baseline, store)
        folders = output_folders(options.out, name)
        own = private_folder(self._cache, options.out, name)
        with self._exchange_for(loaded, store, at_hand=(*folders, own)) as exchange:
            job = {"folders": {it.name: str(it) for it in folders}, "report": str(own)}
            answer = self._ask_about(
                loaded, around, exchange, command="build", options=_plain(options), **job
            )
            manifest = verify_folder(exchange.scratch / "output", may_have_failed=True)
            sources = {it.role: it.label["sha256"] for it in exchange.parcels}
            lock = read_lock(exchange.scratch / "output" / manifest.lock_file, Lock)
            is_ours = (
                sources.items() <= {role: it.sha256 for role, it in lock.sources.items()}.items()
            )
            if not is_ours or manifest.name != name or manifest.passed == bool(answer["error"]):
                raise VerificationError(f"{self._destination} sent the output of another build.")
            keep_private_files(own, exchange.scratch / "report")
            published = publish_copy(options.out, manifest, exchange.scratch / "output")
        for role, path in loaded.local_paths().items():
            remember_place(self._cache, sources[role], path)
        note_dropped(published, progress)
        error = answer["error"] and error_from(answer["error"], self._destination)
        return BuildResult(published.folder, manifest, error, own / REPORT_FILE)

    def explain(
        self, loaded: RecipeFile, options: BuildOptions, progress: Progress
    ) -> list[explain.Entry]:
        store = SourceStore(self._cache, progress, options.offline)
        around = Surroundings.of(loaded, options.baseline, store)
        with self._exchange_for(loaded, store) as exchange:
            found = self._ask_about(
                loaded, around, exchange, command="explain", options=_plain(options)
            )
        return [explain.Entry(**it) for it in found]

    def rebuild(
        self,
        folder: Path,
        manifest: Manifest,
        progress: Progress,
        *,
        sources: Mapping[str, Path],
        **options: Any,
    ) -> list[Rebuilt]:
        store = SourceStore(self._cache, progress, options["offline"])
        inputs, _ = reopen(folder, manifest, manifest.artifacts, sources, store)
        files = {it.file for it in manifest.artifacts}  # their hashes are enough
        parcels = [Parcel.of(role, it, store) for role, it in inputs.paths.items()]
        parcels.append(Parcel.of(_OUTPUT, folder, store, lambda name: name not in files))
        with self._cache.scratch() as scratch:
            exchange = Exchange(self._destination, store, scratch, parcels)
            found = self._ask(inputs.recipe, exchange, command="rebuild", options=options)
        return [Rebuilt(**it) for it in found]

    def run(
        self,
        asked: Sequence[answering.Asked],
        folder: Path,
        options: answering.RunOptions,
        progress: Progress,
    ) -> list[Shown]:
        store = SourceStore(self._cache, progress, options.offline)
        manifest = read_manifest(folder)
        file, inputs, _ = answering.reopened(folder, manifest, options.target, {}, store)
        others = {it.file for it in manifest.artifacts} - {file["file"]}
        paths = inputs.paths | {f"input {n}": it.file for n, it in enumerate(asked, 1) if it.file}
        parcels = [Parcel.of(role, it, store) for role, it in paths.items()]
        parcels.append(Parcel.of(_OUTPUT, folder, store, lambda name: name not in others))
        with self._cache.scratch() as scratch:
            exchange = Exchange(self._destination, store, scratch, parcels)
            job = {"inputs": [it.text for it in asked], "options": _plain(options)}
            answers: list[Shown] = self._ask(inputs.recipe, exchange, command="run", **job)
            for each in answers:
                if picture := each["picture"]:
                    arrived = scratch / "pictures" / Path(picture).name
                    each["picture"] = str(answering.saved(arrived, each, options.out))
        return answers

    @contextmanager
    def _exchange_for(
        self, loaded: RecipeFile, store: SourceStore, at_hand: Sequence[Path] = ()
    ) -> Iterator[Exchange]:
        local = local_sources(loaded, store)
        parcels = [Parcel.of(role, it.path, store) for role, it in local.items()]
        on_lock = partial(adopt_lock, loaded, local, lock_path(loaded, self._cache))
        with self._cache.scratch() as scratch:
            yield Exchange(self._destination, store, scratch, parcels, on_lock, at_hand)

    def _ask_about(
        self, loaded: RecipeFile, around: Surroundings, exchange: Exchange, **job: Any
    ) -> Any:
        recipe = carried.packed(loaded, around, self._cache)
        return self._ask(loaded.recipe, exchange, recipe=recipe, **job)

    def _ask(self, of: Recipe, exchange: Exchange, **job: Any) -> Any:
        urls = [url for _, source in of.sources().values() for url in source.url or ()]
        job["credentials"] = to_lend(urls)
        channel, self._channel = self._channel, None
        channel = channel or self._open.enter_context(connected(self._destination, exchange.store))
        # After a failure, messages may still be under way, so the next job connects anew.
        with self._open.pop_all() as held:
            result = exchange.result(channel, job)
            self._open = held.pop_all()
        self._channel = channel
        return result


def _plain(options: BuildOptions | answering.RunOptions) -> Message:
    """Without the paths, which stay here."""
    return {key: it for key, it in asdict(options).items() if key not in ("out", "baseline")}
