"""A recipe with all that a build reads around it, on its way to the far end.

It stays in memory there, since its URLs may hold passwords.
"""

import base64
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from toolchain.output.manifest import Manifest
from toolchain.pipeline.locking import lock_path
from toolchain.pipeline.surroundings import Surroundings
from toolchain.recipe.code import UserCode
from toolchain.recipe.document import Document
from toolchain.recipe.load import RecipeFile, recipe_in
from toolchain.recipe.loaders import Normalization
from toolchain.recipe.lock import Lock, lock_text, read_lock
from toolchain.remote.reports import Reporter
from toolchain.remote.wire import Message
from toolchain.store.cache import Cache


@dataclass(frozen=True)
class CarriedRecipe(RecipeFile):
    """Its problems name the near end's files and lines."""

    sources: dict[str, Path]
    beside_locks: list[Path]

    def local_paths(self) -> dict[str, Path]:
        return self.sources

    @property
    def files(self) -> list[Path]:
        return self.beside_locks


def packed(loaded: RecipeFile, around: Surroundings, cache: Cache) -> Message:
    locks = [lock_path(loaded, cache), *(it.with_suffix(".lock") for it in loaded.files[1:])]
    return {
        "values": loaded.document.values,
        "origins": [
            [key, str(file), line] for key, (file, line) in loaded.document.origins.items()
        ],
        "locks": [
            [str(it), lock_text(read_lock(it, Lock)) if it.exists() else None] for it in locks
        ],
        "code": [[key, _packed_code(it)] for key, it in around.code.items()],
        "baseline": around.baseline and around.baseline.text(),
        "normalize": around.normalize and around.normalize.model_dump(),
    }


def _packed_code(code: UserCode) -> Message:
    files = {name: base64.b64encode(it).decode() for name, it in code.files.items()}
    return asdict(code) | {"files": files}


def unpacked(
    message: Message, sources: dict[str, Path], scratch: Path, reporter: Reporter
) -> tuple[CarriedRecipe, Surroundings]:
    origins = {tuple(key): (Path(file), line) for key, file, line in message["origins"]}
    document, files = Document(message["values"], origins), []
    for number, (near, text) in enumerate(message["locks"]):
        lock = reporter.stands_for(scratch / f"recipe/{number}.lock", near)
        lock.parent.mkdir(exist_ok=True)
        if text:
            lock.write_text(text, "utf-8")
        files.append(lock.with_suffix(".yaml"))
    loaded = CarriedRecipe(recipe_in(document), files[0], document, False, sources, files)
    baseline, normalize = message["baseline"], message["normalize"]
    return loaded, Surroundings(
        code={tuple(key): _unpacked_code(it) for key, it in message["code"]},
        baseline=baseline and Manifest.model_validate_json(baseline),
        normalize=normalize and Normalization.model_validate(normalize),
    )


def _unpacked_code(message: Message) -> UserCode:
    files = {name: base64.b64decode(it) for name, it in message["files"].items()}
    return replace(UserCode(**message), files=files)
