"""Giving each key of a JSON Schema its docstring.

pydantic can read them itself, but does so on import, which is a fifth of a cached build.
"""

import ast
import inspect
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue


class WithDocstrings(GenerateJsonSchema):
    def model_schema(self, schema: Any) -> JsonSchemaValue:
        return _described(super().model_schema(schema), schema["cls"])

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return _described(super().typed_dict_schema(schema), schema["cls"])


def _described(schema: JsonSchemaValue, kind: type) -> JsonSchemaValue:
    for key, text in _docstrings(kind).items():
        if key in schema["properties"]:
            schema["properties"][key]["description"] = text
    return schema


def _docstrings(kind: type) -> dict[str, str]:
    if not kind.__module__.startswith("toolchain."):
        return {}
    bases = getattr(kind, "__orig_bases__", kind.__bases__)
    found = {key: text for base in bases for key, text in _docstrings(base).items()}
    module: Any = inspect.getmodule(kind)
    for node in ast.parse(inspect.getsource(module)).body:
        is_ours = isinstance(node, ast.ClassDef) and node.name == kind.__name__
        for pair in pairwise(node.body) if is_ours else ():  # type: ignore[attr-defined]
            match pair:
                case ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                    found[key] = inspect.cleandoc(text)
    return found
