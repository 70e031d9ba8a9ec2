"""The sections whose keys the catalog describes."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, Field, WithJsonSchema, create_model

from toolchain.catalog.options import Option
from toolchain.recipe.fields import Section, one_of


def section_of(name: str, options: Iterable[Option]) -> type[Section]:
    return create_model(name, __base__=Section, **{it.name: _field(it) for it in options})


def _field(option: Option) -> Any:
    limits: Any = option.limits
    kind: Any = Annotated[option.kind, Field(**limits)]
    if choices := option.choices:
        check = AfterValidator(one_of(option.name.replace("_", " "), choices))
        kind = Annotated[kind, check, WithJsonSchema({"enum": list(choices)})]
    kind = kind | None if option.default is None else kind
    return kind, Field(option.default, description=option.description)
