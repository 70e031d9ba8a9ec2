"""The kinds of value that a recipe holds, and the base of its sections."""

import re
from collections.abc import Callable, Collection
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from toolchain.recipe.spelling import unknown
from toolchain.recipe.units import parse_duration, parse_size

KeyPath = tuple[str | int, ...]
JSON_SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
    )


class WrongAt(ValueError):
    """A fault that a section finds in one of its own keys."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


def one_or_many(item: dict[str, Any]) -> tuple[BeforeValidator, WithJsonSchema]:
    return (
        BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
        WithJsonSchema({"anyOf": [item, {"type": "array", "items": item}]}),
    )


def one_of(kind: str, valid: Collection[str]) -> Callable[[str], str]:
    def check(word: str) -> str:
        if word not in valid:
            raise ValueError(unknown(kind, word, valid))
        return word

    return check


def matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {expected}")
        return text

    return AfterValidator(check)


TEXT_OR_NUMBER = WithJsonSchema({"type": ["string", "number"]})

Size = Annotated[int, Field(gt=0), BeforeValidator(parse_size), TEXT_OR_NUMBER]
SizeOrZero = Annotated[int, BeforeValidator(parse_size), TEXT_OR_NUMBER]
Duration = Annotated[float, Field(gt=0), BeforeValidator(parse_duration), TEXT_OR_NUMBER]
Name = Annotated[
    str,
    matching(
        r"(?!.*\.failed$)[A-Za-z0-9][A-Za-z0-9._-]{0,79}",
        "a usable name: use up to 80 letters, digits, '.', '_' and '-', not ending in '.failed'",
    ),
]
Version = Annotated[
    str, matching(r"\d+(\.\d+)+[A-Za-z0-9.+]*", "a version such as 1.6.0"), TEXT_OR_NUMBER
]
Keyword = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "a Python argument name")]
REFERENCE = r"([^:]+\.py|[A-Za-z_][\w.]*):[A-Za-z_][\w.]*"
Reference = Annotated[str, matching(REFERENCE, "file.py:function or package.module:function")]
