"""A locked environment as it is installed: the toolchain, and a recipe's packages on top."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from toolchain.environment.cuda import StandIns, stand_ins_for
from toolchain.protocol import digest
from toolchain.recipe.lock import Environment, ToolchainLock, Wheel, read_lock
from toolchain.recipe.schema import Toolchain
from toolchain.recipe.shipped import IMAGES
from toolchain.store.cache import Cache

BYTES_WITHOUT_CUDA = 21 * 10**8
BYTES_WITH_CUDA = 53 * 10**8


@dataclass(frozen=True)
class Layer:
    kind: Literal["toolchain", "packages"]
    digest: str
    wheels: list[Wheel]
    stand_ins: StandIns | None = None

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.digest[:24]}"

    def folder(self, cache: Cache) -> Path:
        return cache.folder("environments") / self.name


@dataclass(frozen=True)
class Layers:
    locked: Environment
    toolchain: Layer
    packages: Layer | None = None

    @property
    def digest(self) -> str:
        return (self.packages or self.toolchain).digest

    @property
    def left_out(self) -> list[str]:
        """The locked wheels that are not installed."""
        replaced = self.toolchain.stand_ins.wheels if self.toolchain.stand_ins else []
        return [wheel.name for wheel in self.locked.wheels if wheel.name in replaced]

    @property
    def toolchain_bytes(self) -> int:
        """Roughly."""
        has_cuda = any(it.name.startswith("nvidia-cublas") for it in self.toolchain.wheels)
        return BYTES_WITH_CUDA if has_cuda else BYTES_WITHOUT_CUDA

    def bare(self) -> "Layers":
        return Layers(self.locked, self.toolchain)


def layers_of(environment: Environment, asked: Toolchain) -> Layers:
    stand_ins, common = stand_ins_for(environment), _toolchain_names(environment)
    if not stand_ins:  # another torch finds other CUDA libraries, by their place beside it
        common |= {it.name for it in environment.wheels if it.name.startswith("nvidia-")}
    named = {canonicalize_name(Requirement(text).name) for text in asked.packages}
    if asked.cuda or (stand_ins and named.intersection(stand_ins.wheels)):
        stand_ins = None
    wheels = [it for it in environment.wheels if not stand_ins or it.name not in stand_ins.wheels]
    below = [it for it in wheels if it.name in common]
    above = [it for it in wheels if it.name not in common]
    made = stand_ins.files() if stand_ins else {}
    content = [
        Environment(conda=environment.conda, wheels=below).digest,
        {name: hashlib.sha256(file).hexdigest() for name, file in made.items()},
    ]
    toolchain = Layer("toolchain", digest(content), below, stand_ins)
    if not above:
        return Layers(environment, toolchain)
    added = digest([toolchain.digest, {wheel.name: wheel.sha256 for wheel in above}])
    return Layers(environment, toolchain, Layer("packages", added, above))


def _toolchain_names(environment: Environment) -> set[str]:
    """The wheels of the tested toolchain with this ExecuTorch, or else of any."""
    tested = [read_lock(it, ToolchainLock).environment for it in IMAGES.glob("*.lock")]
    version = environment.versions.get("executorch")
    alike = [it for it in tested if it.versions["executorch"] == version] or tested
    return {wheel.name for it in alike for wheel in it.wheels}
