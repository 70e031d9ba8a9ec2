"""A target: one backend at one precision, and the gates that its files must pass."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from toolchain.recipe import compat
from toolchain.recipe.fields import TEXT_OR_NUMBER, Section, Size, WrongAt, one_of, one_or_many
from toolchain.recipe.spelling import unknown
from toolchain.recipe.units import parse_size

_ALL_PRECISIONS = [name for names in compat.PRECISIONS.values() for name in names]
Precision = Annotated[str, WithJsonSchema({"enum": _ALL_PRECISIONS})]
SocName = Annotated[str, AfterValidator(one_of("SoC", compat.SOCS))]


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
    """In points of top-1 or mIoU, or in the units of `data.metric`."""
    min_partitions: Annotated[int, Field(ge=0)] | None = None
    max_partitions: Annotated[int, Field(ge=0)] | None = None
    allow_cpu_ops: bool | list[str] | None = None
    """The ops that may stay outside the delegate: true, false or a list of names."""

    @property
    def accuracy_keys(self) -> list[str]:
        return [key for key in ("min_sqnr_db", "max_metric_drop") if getattr(self, key) is not None]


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


class Repairs(Section):
    biases: bool = True
    """Widen weight scales where a bias would not fit int32."""
    casts: bool = True
    """Keep casts from an integer or a bool to float right on QNN."""


class Target(Section):
    backend: Annotated[
        str,
        AfterValidator(one_of("backend", compat.PRECISIONS)),
        WithJsonSchema({"enum": list(compat.PRECISIONS)}),
    ]
    soc: Annotated[list[SocName], *one_or_many({"enum": list(compat.SOCS)})] = []
    precision: Annotated[str, WithJsonSchema({"enum": [*_ALL_PRECISIONS, "auto"]})] | None = None
    ladder: Annotated[list[Precision], Field(min_length=1)] | None = None
    """What `precision: auto` tries, in order."""
    observer: (
        Annotated[
            str,
            AfterValidator(one_of("observer", compat.OBSERVERS)),
            WithJsonSchema({"enum": list(compat.OBSERVERS)}),
        ]
        | None
    ) = None
    per_channel: bool = True
    overrides: list[Override] = []
    """The first that matches a node decides its precision."""
    repairs: Repairs = Repairs()
    gates: Gates = Gates()

    def rungs(self, soc: str | None) -> list[str]:
        """The precisions to try for one SoC, in order."""
        if self.precision != "auto":
            return [self.precision or compat.PRECISIONS[self.backend][0]]
        ladder = self.ladder or compat.LADDERS[self.backend]
        return [rung for rung in ladder if not (soc and compat.why_unsupported(soc, rung))]

    @model_validator(mode="after")
    def _fits_its_backend(self) -> Self:
        if self.backend == "qnn" and not self.soc:
            raise WrongAt("a qnn target needs `soc`, such as [SM8550]", "backend")
        if self.backend != "qnn" and self.soc:
            raise WrongAt("only a qnn target has a `soc`; remove it", "soc")
        if len(set(self.soc)) < len(self.soc):
            raise WrongAt("a SoC is listed twice; remove one", "soc")
        if self.ladder and self.precision != "auto":
            raise WrongAt("`ladder` needs `precision: auto`", "ladder")
        valid = compat.PRECISIONS[self.backend]
        if self.precision:
            self._check_precision(self.precision, (*valid, "auto"), "precision")
        for position, rung in enumerate(self.ladder or []):
            self._check_precision(rung, valid, "ladder", position)
        if self.overrides and self.precision in compat.FLOAT_PRECISIONS:
            raise WrongAt(f"{self.precision} quantizes nothing; remove `overrides`", "overrides")
        for position, override in enumerate(self.overrides):
            mixable = tuple(name for name in valid if name != "fp16")
            self._check_precision(override.precision, mixable, "overrides", position, "precision")
        return self

    def _check_precision(self, precision: str, valid: tuple[str, ...], *path: str | int) -> None:
        if precision not in valid:
            raise WrongAt(unknown(f"{self.backend} precision", precision, valid), *path)
        for soc in self.soc:
            if reason := compat.why_unsupported(soc, precision):
                raise WrongAt(f"{reason}; choose another precision", *path)
