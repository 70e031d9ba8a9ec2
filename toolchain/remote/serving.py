"""The far end: it does each job with the functions that a local command calls."""

import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from toolchain.errors import PtebuildError
from toolchain.interruption import Interruption
from toolchain.output.manifest import read_manifest
from toolchain.output.private_report import private_folder
from toolchain.pipeline.answering import Asked, RunOptions, answers_to
from toolchain.pipeline.build import BuildOptions, build_recipe, explain_recipe
from toolchain.pipeline.locking import current_lock, lock_path
from toolchain.pipeline.rebuild import rebuild
from toolchain.pipeline.surroundings import Surroundings
from toolchain.remote import carried
from toolchain.remote.files import send_files
from toolchain.remote.parcels import copy_of
from toolchain.remote.reports import Reporter
from toolchain.remote.wire import Channel, Message
from toolchain.store import credentials
from toolchain.store.cache import Cache, remove_tree
from toolchain.store.hashing import sha256_of
from toolchain.store.sources import SourceStore


def serve(channel: Channel) -> None:
    """Until the near end goes away, which has the effect of a SIGTERM."""
    Interruption()
    main = threading.get_ident()
    channel.on_loss = lambda: signal.pthread_kill(main, signal.SIGTERM)
    channel.send("ready")
    while True:
        job, reporter = channel.receive("job"), Reporter(channel)
        try:
            with ExitStack() as stack:
                result = _Job.of(job, channel, reporter, stack).do()
        except ConnectionAbortedError:
            raise
        except (PtebuildError, OSError) as error:
            channel.send("error", **reporter.described(error))
        else:
            channel.send("result", value=result)


@dataclass(frozen=True)
class _Job:
    message: Message
    channel: Channel
    reporter: Reporter
    store: SourceStore
    stack: ExitStack
    scratch: Path
    copies: dict[str, Path]

    @staticmethod
    def of(job: Message, channel: Channel, reporter: Reporter, stack: ExitStack) -> "_Job":
        store = SourceStore(Cache.default(), reporter, job["options"]["offline"])
        stack.enter_context(credentials.borrowed(job["credentials"]))
        (scratch := stack.enter_context(store.cache.scratch())).chmod(0o700)
        copies = {
            it["role"]: reporter.stands_for(copy_of(it, channel, store), it["near"])
            for it in job["parcels"]
        }
        return _Job(job, channel, reporter, store, stack, scratch, copies)

    def do(self) -> Any:
        ways: list[Callable[[Message], Any]] = [self.lock, self.build, self.explain]
        by_name = {it.__name__: it for it in (*ways, self.rebuild, self.run)}
        return by_name[self.message["command"]](self.message["options"])

    def lock(self, options: Message) -> None:
        self._locked(options["locked"])

    def build(self, options: Message) -> Message:
        loaded, around = self._locked(options["locked"])
        out = self.scratch / "out"
        for name, near in self.message["folders"].items():
            self.reporter.stands_for(out / name, near)
        own = private_folder(self.store.cache, out, loaded.recipe.name)
        self.stack.callback(remove_tree, self.reporter.stands_for(own, self.message["report"]))
        result = build_recipe(loaded, BuildOptions(out=out, **options), self.reporter, around)
        self._send_back({"output": result.folder, "report": own})
        return {"error": result.error and self.reporter.described(result.error)}

    def explain(self, options: Message) -> list[Message]:
        loaded, around = self._recipe()
        return [
            *map(asdict, explain_recipe(loaded, BuildOptions(**options), self.reporter, around))
        ]

    def rebuild(self, options: Message) -> list[Message]:
        folder = self.copies.pop("the output")
        found = rebuild(
            folder, read_manifest(folder), self.reporter, sources=self.copies, **options
        )
        return [*map(asdict, found)]

    def run(self, options: Message) -> list[Any]:
        folder, out = self.copies.pop("the output"), self.scratch / "pictures"
        names = enumerate(self.message["inputs"], 1)
        asked = [Asked(it, self.copies.pop(f"input {number}", None)) for number, it in names]
        chosen = RunOptions(out=out, **options)
        answers = answers_to(asked, folder, chosen, self.reporter, self.copies)
        self._send_back({"pictures": out})
        return [it | {"picture": it["picture"] and Path(it["picture"]).name} for it in answers]

    def _recipe(self) -> tuple[carried.CarriedRecipe, Surroundings]:
        return carried.unpacked(self.message["recipe"], self.copies, self.scratch, self.reporter)

    def _locked(self, must_be_current: bool) -> tuple[carried.CarriedRecipe, Surroundings]:
        """A new lock goes back at once, so that it outlasts a build that is cut off."""
        loaded, around = self._recipe()
        current_lock(loaded, self.store, locked=must_be_current, normalize=around.normalize)
        self.channel.send("lock", lock_path(loaded, self.store.cache).read_bytes())
        return loaded, around

    def _send_back(self, folders: dict[str, Path]) -> None:
        files = {
            f"{name}/{it.relative_to(folder).as_posix()}": it
            for name, folder in folders.items()
            for it in folder.rglob("*")
            if it.is_file()
        }
        hashes = {name: sha256_of(it) for name, it in files.items()}
        self.channel.send("files", hashes=hashes)
        send_files(self.channel, {hashes[name]: it for name, it in files.items()})
