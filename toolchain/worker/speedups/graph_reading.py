"""To read a stored graph, torch works out a class's types for each object, and parses each size.

A graph has few classes and few sizes, so each is done once.
"""

import typing
from functools import cache
from types import SimpleNamespace
from typing import Any

from torch._export.serde import schema, serialize

_parse = serialize.GraphModuleDeserializer._parse_sym_expr


@cache
def _types_of(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, globalns=vars(schema))


def _parse_once(reader: Any, text: Any, hint: Any = None) -> Any:
    known, key = vars(reader).setdefault("_parsed", {}), (text, hint)
    if key not in known:
        known[key] = _parse(reader, text, hint)
    return known[key]


def apply() -> None:
    own = {"get_type_hints": lambda kind, **_: _types_of(kind)}
    serialize.typing = SimpleNamespace(**vars(typing) | own)
    serialize.GraphModuleDeserializer._parse_sym_expr = _parse_once
