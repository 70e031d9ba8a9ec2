"""A model's methods: their inputs, the axes that vary, and the constants beside them."""

from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from toolchain.recipe.fields import Keyword, Section, WrongAt, matching, one_or_many
from toolchain.recipe.spelling import unknown

MethodName = Annotated[str, matching(r"[A-Za-z][A-Za-z0-9_]*", "a method's name, as in Python")]
OutputNames = Annotated[
    list[str], Field(min_length=1), *one_or_many({"type": ["string", "integer"]})
]
AxisSize = Annotated[int, Field(ge=1, lt=2**31)]
_SCALAR = {"type": ["integer", "number", "boolean", "string"]}


def _bounds(sizes: list[int]) -> list[int]:
    if len(sizes) != 2 or sizes[0] > sizes[1]:
        raise ValueError("expected [least, most], such as [1, 128]")
    return sizes


def _constant(value: object) -> object:
    items = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(it, int | float | str) for it in items):
        raise ValueError("a constant is a number, true, false, a text, or a list of those")
    if any(isinstance(it, int) and not -(2**63) <= it < 2**63 for it in items):
        raise ValueError("a constant's integers have 64 bits; write this one as text")
    return value


Constant = Annotated[
    object,
    PlainValidator(_constant),
    WithJsonSchema({"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]}),
]
Axis = Annotated[str, matching(r"-?\d{1,2}", "an axis, such as 1")]
Bounds = Annotated[list[AxisSize], AfterValidator(_bounds)]


class Method(Section):
    inputs: Annotated[list[Keyword], *one_or_many({"type": "string"})] | None = None
    """Their names, in the file's order. By default, the method's first parameters."""
    dynamic: dict[Keyword, dict[Axis, Bounds]] = {}
    """For each input, the axes that vary, as `axis: [least, most]`."""
    outputs: OutputNames | None = None
    """The outputs to keep, by key or position."""

    @property
    def varying(self) -> list[list[int]]:
        """The bounds of each axis that has more than one size."""
        return [it for axes in self.dynamic.values() for it in axes.values() if it[0] < it[1]]

    @model_validator(mode="after")
    def _names_each_input_once(self) -> Self:
        if self.inputs is None:
            return self
        if len(set(self.inputs)) < len(self.inputs):
            raise WrongAt("an input is named twice; rename one", "inputs")
        for name in self.dynamic:
            if name not in self.inputs:
                raise WrongAt(unknown("input", name, self.inputs), "dynamic", name)
        return self
