"""What there is to know about a backend without importing it."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from toolchain.catalog.options import Option
from toolchain.catalog.passes import Kind, Pass

OBSERVERS = ("min-max", "moving-average", "histogram")


def release_of(version: str) -> tuple[int, ...]:
    """An SDK's version without its build date, as (2, 37, 0)."""
    return (*map(int, re.findall(r"\d{1,9}", version)), 0, 0, 0)[:3]


@dataclass(frozen=True, kw_only=True)
class Precision:
    name: str
    kind: Kind
    """Activations are scaled by calibrated ranges, scaled at run time, or not quantized."""
    bits: tuple[int, int] = (32, 32)
    """Of a layer's input, and of its weights."""
    cost: float = 1.0
    """Of a multiply-accumulate, against one at the backend's first precision."""
    weight_bits: int | None = None
    """Of a dynamic precision that rounds linear layers itself, and scales each token alone."""
    is_mixable: bool = True
    """Whether an override or the search may give it to a part of a quantized model."""
    greatest: float = math.inf
    """Of a float precision: the greatest value that it holds."""
    least_sqnr_db: float | None = None
    """Of a float precision: a file below this has a fault, since rounding cannot explain it."""


@dataclass(frozen=True, kw_only=True)
class Device:
    name: str
    lacks: Mapping[str, str] = field(default_factory=dict)
    """For each precision that it cannot run, the reason."""
    doubtful: tuple[str, ...] = ()
    """Precisions that compile for it but may not run on it, so the default ladder skips them."""
    unknown_to: tuple[str, ...] = ()
    """The tested versions of ExecuTorch that cannot compile for it."""


@dataclass(frozen=True, kw_only=True)
class Sdk:
    """A vendor's libraries. They are mounted for a build, and never enter an image or an output."""

    name: str
    """Its key under `toolchain`, its role among the sources, and its folder in the cache."""
    title: str
    releases: Mapping[str, Mapping[str, object]]
    """The source of each known version."""
    default_versions: Mapping[str, str]
    """For each tested version of ExecuTorch."""
    why_unpaired: Callable[[str, str], str | None]
    """Takes ExecuTorch's version and the SDK's."""
    licence_notice: str
    root_variable: str
    libraries: str
    """The folder of the host's libraries, below the SDK's root."""
    other_layouts: tuple[str, ...]
    """Where other forms of the SDK keep those libraries."""
    compiler: str
    """The library by which that folder is found."""


@dataclass(frozen=True, kw_only=True)
class Backend:
    name: str
    worker: str
    """The module that defines `BACKEND`."""
    precisions: tuple[Precision, ...]
    ladder: tuple[str, ...]
    """What `precision: auto` tries, cheapest first."""
    transformer_ladder: tuple[str, ...] = ()
    """The same for a transformer, where that differs."""
    smallest: str | None = None
    """What `auto` gives a transformer whose file is over `max_size`."""
    byte_cost: float = 1.0
    """Of moving a byte, in multiply-accumulates."""
    fallback: Precision | None = None
    """Of a layer that the search leaves to ExecuTorch's own kernels. No recipe can state it."""
    partition_cost: float = 0.0
    """Of leaving the backend and coming back, in multiply-accumulates."""
    devices: tuple[Device, ...] = ()
    """With any, a target lists its own under `soc`, and gets one file for each."""
    example_device: str | None = None
    passes: tuple[Pass, ...] = ()
    """In the order in which they search, and in which they change a graph."""
    options: tuple[Option, ...] = ()
    """The keys of a target that its lowering reads."""
    kv_cache: str | None = None
    """The module with its attention over a cache, which the tasks that write tokens need."""
    app_holds_the_cache: bool = False
    """The app hands that cache to each call. Otherwise it stays in the file's own memory."""
    bytes_per_weight: int = 4
    """The least memory that the build of a model with such a cache needs."""
    sdk: Sdk | None = None
    is_emulated: bool = False
    """Its files run slowly on the host, so without evaluation they are only loaded."""
    takes_dynamic_shapes: bool = False
    counts_traffic: bool = False
    """Its compiler says how many bytes a call reads from main memory, and spills to it."""

    @property
    def all_options(self) -> list[Option]:
        return [*self.options, *(option for it in self.passes for option in it.options)]

    def precision(self, name: str) -> Precision:
        return {it.name: it for it in (*self.precisions, self.fallback) if it}[name]

    def default_ladder(self, device: str | None, *, of_a_transformer: bool = False) -> list[str]:
        doubtful = [name for it in self.devices if it.name == device for name in it.doubtful]
        ladder = (of_a_transformer and self.transformer_ladder) or self.ladder
        return [name for name in ladder if name not in doubtful]

    def why_unsupported(self, device: str | None, precision: str) -> str | None:
        return next((it.lacks.get(precision) for it in self.devices if it.name == device), None)
