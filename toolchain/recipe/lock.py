"""The lock file: names, versions and hashes of all that a build installs or reads."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError, model_validator

from toolchain.catalog import toolchains
from toolchain.errors import UsageError
from toolchain.protocol import digest
from toolchain.recipe.loaders import Normalization
from toolchain.recipe.schema import Toolchain
from toolchain.recipe.source import Source
from toolchain.recipe.urls import public_url

# These reach file names and installers' input, so a lock may hold nothing else in them.
_Word = Annotated[str, StringConstraints(pattern=r"^\w[\w.+!-]*$")]
_Hash = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
HUB_FILE = r"(\w[\w.-]*/)?\w[\w.-]*"


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class CondaPackage(_Entry):
    name: _Word
    version: _Word
    build: _Word
    subdir: _Word
    file: _Word
    sha256: _Hash
    license: str | None


class Wheel(_Entry):
    name: _Word
    version: _Word
    sha256: list[_Hash]  # of each file that fits the platform; nearly always one


class Environment(_Entry):
    conda: list[CondaPackage]
    wheels: list[Wheel]

    @property
    def digest(self) -> str:
        conda = sorted(package.sha256 for package in self.conda)
        return digest([conda, {wheel.name: wheel.sha256 for wheel in self.wheels}])

    @property
    def versions(self) -> dict[str, str]:
        conda = {package.name: package.version for package in self.conda}
        return conda | {wheel.name: wheel.version for wheel in self.wheels}

    @property
    def python(self) -> str:
        """As in `python3.12`."""
        return ".".join(self.versions["python"].split(".")[:2])


class Request(_Entry):
    """What a recipe asks of the environment, with the defaults filled in."""

    executorch: str  # a version, or `wheel`
    python: str
    torch: str | None
    torchvision: str | None
    packages: list[str]
    indexes: list[str]  # digests: a lock holds no index's address

    @staticmethod
    def of(toolchain: Toolchain) -> "Request":
        tested, is_wheel = toolchain.tested, isinstance(toolchain.executorch, Source)
        own_torch = toolchain.torch is not None and (not tested or toolchain.torch != tested.torch)
        return Request(
            executorch="wheel" if is_wheel else str(toolchain.executorch_version),
            python=toolchain.python or toolchains.DEFAULT_PYTHON,
            torch=toolchain.torch or (tested.torch if tested else None),
            torchvision=toolchain.torchvision
            or (tested.torchvision if tested and not own_torch else None),
            packages=sorted(set(toolchain.packages)),
            indexes=[digest(public_url(index))[:16] for index in toolchain.indexes],
        )


class LockedSource(_Entry):
    origin: str
    request: str  # see `source_request`
    version: str | None
    sha256: _Hash
    size: int | None


def source_request(source: Source) -> str:
    """A digest that changes when the recipe asks for other content."""
    if source.sha256 or source.path:
        return digest(source.sha256)[:16]
    # A query can choose the file, so it counts; a password cannot.
    urls = [(public_url(url), url.partition("?")[2]) for url in source.url or []]
    return digest([urls, source.pypi])[:16]


class ToolchainLock(_Entry):
    format: Literal[1] = 1
    toolchain: Request
    environment: Environment


class HubFile(_Entry):
    sha256: _Hash
    size: int


class Lock(ToolchainLock):
    sources: dict[str, LockedSource]
    hub_files: dict[Annotated[str, StringConstraints(pattern=f"^{HUB_FILE}$")], HubFile] = {}
    normalize: Normalization | None = None  # what the weights say, for a recipe that does not

    @model_validator(mode="after")
    def _pins_the_hubs_files(self) -> Self:
        hub = self.sources.get("hub")
        if self.hub_files and (not hub or hub.sha256 != hub_digest(self.hub_files)):
            raise ValueError("`hub_files` does not match the hash of the source `hub`")
        return self


def hub_digest(files: dict[str, HubFile]) -> str:
    """The hash of a folder that holds just these files."""
    return digest(sorted((name, file.sha256) for name, file in files.items()))


_Lock = TypeVar("_Lock", bound=ToolchainLock)


def read_lock(path: Path, kind: type[_Lock]) -> _Lock:
    try:
        return kind.model_validate(json.loads(path.read_bytes()))
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a lock that this ptebuild can read ({first_fault(error)}). Restore "
            "it, upgrade ptebuild if a newer one wrote it, or delete it and run `ptebuild lock`."
        ) from error


def first_fault(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


def lock_text(lock: ToolchainLock) -> str:
    optional = ("hub_files", "normalize")
    values = {key: it for key, it in lock.model_dump().items() if it or key not in optional}
    return _one_entry_a_line(values, "") + "\n"


def _one_entry_a_line(value: Any, indent: str) -> str:
    """JSON in which a package or a source is one line, so that diffs are easy to read."""
    inner = indent + "  "
    if isinstance(value, dict) and "sha256" not in value:
        rows = [f"{json.dumps(key)}: {_one_entry_a_line(it, inner)}" for key, it in value.items()]
        opening, closing = "{", "}"
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        rows, (opening, closing) = [json.dumps(item) for item in value], ("[", "]")
    else:
        return json.dumps(value)
    return f"{opening}\n{inner}" + f",\n{inner}".join(rows) + f"\n{indent}{closing}"
