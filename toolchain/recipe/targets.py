"""A target: one backend at one precision, and the gates that its files must pass."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, WithJsonSchema, model_validator

from toolchain.catalog.backends import BACKENDS
from toolchain.catalog.backends.description import OBSERVERS, Backend
from toolchain.catalog.budgets import LEAST_SQNR_DB
from toolchain.catalog.options import Option
from toolchain.protocol.signatures import sizes_by_method
from toolchain.recipe.fields import (
    TEXT_OR_NUMBER,
    Section,
    Size,
    SizeOrZero,
    WrongAt,
    one_of,
    one_or_many,
)
from toolchain.recipe.methods import AxisSize
from toolchain.recipe.options import section_of
from toolchain.recipe.spelling import unknown
from toolchain.recipe.units import parse_size

_ALL_PRECISIONS = [it.name for backend in BACKENDS.values() for it in backend.precisions]
_ALL_DEVICES = [it.name for backend in BACKENDS.values() for it in backend.devices]
Precision = Annotated[str, WithJsonSchema({"enum": _ALL_PRECISIONS})]
_SizeList = Annotated[list[AxisSize], Field(max_length=32), *one_or_many({"type": "integer"})]
Sizes = Annotated[
    Annotated[_SizeList, Tag("<list>")] | Annotated[dict[str, _SizeList], Tag("<mapping>")],
    Discriminator(lambda value: "<mapping>" if isinstance(value, dict) else "<list>"),
]


def allowed_growth(gate: str, baseline: int) -> int:
    """In bytes."""
    if gate.endswith("%"):
        return parse_size(f"{gate[:-1].strip()}MB") * baseline // 100_000_000
    return parse_size(gate)


def _growth(gate: str) -> str:
    if gate != "0" and not gate.lower().endswith(("%", "b")):
        raise ValueError(f"{gate!r} has no unit; write it like 5% or 200kB")
    allowed_growth(gate, 0)
    return gate


class Gates(Section):
    max_size: Size | None = None
    max_size_growth: Annotated[str, AfterValidator(_growth), TEXT_OR_NUMBER] | None = None
    """Against the file of the same name in --baseline, as 5% or 200kB."""
    min_sqnr_db: float | None = None
    """Of the worst output, against the float model."""
    max_metric_drop: Annotated[float, Field(ge=0)] | None = None
    """In points of the task's metric, such as top-1 or mAP, or in the units of `data.metric`."""
    min_metric: float | None = None
    """The file's own value of that metric."""
    max_regret: Annotated[float, Field(ge=0)] | None = None
    """In points: float's probability for its own class, less that for the file's."""
    min_agreement: Annotated[float, Field(ge=0, le=100)] | None = None
    """Of a detector: its AP50 against the detections that the float model is sure of."""
    min_cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    """The mean cosine between the file's output and float's, for the worst output."""
    max_kl: Annotated[float, Field(ge=0)] | None = None
    """The mean KL divergence from float's choice of the next token, given the same tokens."""
    min_partitions: Annotated[int, Field(ge=0)] | None = None
    max_partitions: Annotated[int, Field(ge=0)] | None = None
    max_spill: SizeOrZero | None = None
    """The bytes that one call may spill from an NPU's own memory. Other targets ignore it."""
    allow_cpu_ops: bool | list[str] | None = None
    """The ops that may stay outside the delegate: true, false or a list of names."""

    @property
    def accuracy_keys(self) -> list[str]:
        keys = (
            "min_sqnr_db",
            "max_metric_drop",
            "min_metric",
            "max_regret",
            "min_agreement",
            "min_cosine",
            "max_kl",
        )
        return [key for key in keys if getattr(self, key) is not None]

    @property
    def judges_a_metric(self) -> bool:
        return self.max_metric_drop is not None or self.min_metric is not None

    @property
    def waives_floors(self) -> bool:
        return self.min_sqnr_db is not None and self.min_sqnr_db < LEAST_SQNR_DB


class Override(Section):
    module: str | None = None
    """A module's path, such as layer4.1.conv2; * matches any text."""
    op: str | None = None
    """An ATen op, such as linear."""
    precision: Precision

    @model_validator(mode="after")
    def _selects_something(self) -> Self:
        if not (self.module or self.op):
            raise ValueError("an override needs `module`, `op` or both")
        return self


_SWITCHES = {it.switch.name: it.switch for b in BACKENDS.values() for it in b.passes if it.switch}
_OPTIONS = {it.name: it for backend in BACKENDS.values() for it in backend.all_options}


class Repairs(section_of("Switches", _SWITCHES.values())):  # type: ignore[misc]
    stamps: bool = True
    """Has no effect: every QNN file gets stamps of its own."""
    cpu_fallback: bool = True
    """Leave an op on the CPU if the backend gets it wrong, or has too few bits for it."""


class Target(section_of("Options", _OPTIONS.values())):  # type: ignore[misc]
    backend: Annotated[
        str,
        AfterValidator(one_of("backend", BACKENDS)),
        WithJsonSchema({"enum": list(BACKENDS)}),
    ]
    soc: Annotated[list[str], *one_or_many({"enum": _ALL_DEVICES})] = []
    precision: Annotated[str, WithJsonSchema({"enum": [*_ALL_PRECISIONS, "auto"]})] | None = None
    """By default `auto`, which searches for the fastest file that meets the accuracy gates."""
    ladder: Annotated[list[Precision], Field(min_length=1)] | None = None
    """What `precision: auto` tries, in order."""
    observer: (
        Annotated[
            str,
            AfterValidator(one_of("observer", OBSERVERS)),
            WithJsonSchema({"enum": list(OBSERVERS)}),
        ]
        | None
    ) = None
    """What finds the ranges. By default they are the whole ones, or cut where that helps."""
    search_trials: Annotated[int, Field(ge=0, le=1000)] = 40
    """How often the search may run the model over its samples; 0 turns the search off."""
    per_channel: bool = True
    overrides: list[Override] = []
    """The first that matches a node decides its precision."""
    sizes: Sizes = []
    """Makes one method of fixed shapes for each size of a dynamic one."""
    repairs: Repairs = Repairs()
    gates: Gates = Gates()

    @property
    def described(self) -> Backend:
        return BACKENDS[self.backend]

    def values_of(self, options: Iterable[Option]) -> dict[str, Any]:
        return {it.name: getattr(self, it.name) for it in options}

    @property
    def is_auto(self) -> bool:
        return self.precision in (None, "auto")

    def precisions_to_try(self, soc: str | None, *, of_a_transformer: bool = False) -> list[str]:
        if not self.is_auto:
            return [str(self.precision)]
        backend = self.described
        ladder = self.ladder or backend.default_ladder(soc, of_a_transformer=of_a_transformer)
        return [it for it in ladder if not backend.why_unsupported(soc, it)]

    def sizes_for(self, varying: dict[str, list[list[int]]]) -> dict[str, list[int]]:
        """Takes the bounds of each method's dynamic axes. Raises ValueError if they do not fit."""
        sizes = sizes_by_method(self.sizes, varying)
        for name, bounds in varying.items():
            if bounds and name not in sizes and not self.described.takes_dynamic_shapes:
                raise ValueError(
                    f"{self.backend} takes fixed shapes, and {name} has a dynamic axis. List "
                    f"`sizes` on this target, such as {bounds[0]}, to get one method for each"
                )
        return sizes

    @model_validator(mode="after")
    def _fits_its_backend(self) -> Self:
        self._check_devices()
        self._check_options()
        if self.ladder and not self.is_auto:
            raise WrongAt("`ladder` needs `precision: auto`", "ladder")
        precisions = self.described.precisions
        valid = [it.name for it in precisions]
        if self.precision:
            self._check_precision(self.precision, [*valid, "auto"], "precision")
        for position, name in enumerate(self.ladder or []):
            self._check_precision(name, valid, "ladder", position)
        floats = [it.name for it in precisions if it.kind == "float"]
        if self.overrides and self.precision in floats:
            raise WrongAt(f"{self.precision} quantizes nothing; remove `overrides`", "overrides")
        if self.embeddings and self.precision in floats:
            raise WrongAt(f"{self.precision} quantizes nothing; choose 8da8w", "embeddings")
        mixable = [it.name for it in precisions if it.is_mixable]
        for position, override in enumerate(self.overrides):
            self._check_precision(override.precision, mixable, "overrides", position, "precision")
        return self

    def _check_devices(self) -> None:
        known = [device.name for device in self.described.devices]
        if known and not self.soc:
            example = self.described.example_device or known[0]
            raise WrongAt(f"a {self.backend} target needs `soc`, such as [{example}]", "backend")
        if self.soc and not known:
            others = " or ".join(name for name, it in BACKENDS.items() if it.devices)
            raise WrongAt(f"only a {others} target has a `soc`; remove it", "soc")
        for position, soc in enumerate(self.soc):
            if soc not in known:
                raise WrongAt(unknown("SoC", soc, known), "soc", position)
        if len(set(self.soc)) < len(self.soc):
            raise WrongAt("a SoC is listed twice; remove one", "soc")

    def _check_options(self) -> None:
        for it in _OPTIONS.values():
            is_given = getattr(self, it.name) != it.default
            if is_given and it.elsewhere and it not in self.described.all_options:
                raise WrongAt(f"{self.backend} {it.elsewhere}; remove this", it.name)
        if self.gates.max_spill is not None and not self.described.counts_traffic:
            raise WrongAt(f"{self.backend} counts no spills; remove this", "gates", "max_spill")

    def _check_precision(self, precision: str, valid: list[str], *path: str | int) -> None:
        if precision not in valid:
            raise WrongAt(unknown(f"{self.backend} precision", precision, valid), *path)
        for soc in self.soc:
            if reason := self.described.why_unsupported(soc, precision):
                raise WrongAt(f"{reason}; choose another precision", *path)
