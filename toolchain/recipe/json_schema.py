"""The recipe's JSON Schema, for editors."""

import ast
import inspect
from itertools import pairwise
from typing import Any

from toolchain.recipe import schema, source, targets

_NULL = {"type": "null"}


def json_schema() -> dict[str, Any]:
    """Under `extends` any key may be missing, and any may be null."""
    result, descriptions = schema.Recipe.model_json_schema(), _descriptions()
    result["properties"]["extends"] = {"type": "string"}
    for section in (result, *result["$defs"].values()):
        section.pop("required", None)
        for key, value in section["properties"].items():
            section["properties"][key] = value = _or_null(value)
            for owner in (section["title"], "_Call"):
                if text := descriptions.get((owner, key)):
                    value["description"] = text
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **result}


def _or_null(value: dict[str, Any]) -> dict[str, Any]:
    if isinstance(entry := value.get("additionalProperties"), dict):
        value["additionalProperties"] = {"anyOf": [entry, _NULL]}
    if _NULL in value.get("anyOf", []):
        return value
    default = {"default": value.pop("default")} if "default" in value else {}
    return {"anyOf": [value, _NULL], **default}


def _descriptions() -> dict[tuple[str, str], object]:
    """The docstring under each field. pydantic can read these, but at a cost to every start."""
    modules = (ast.parse(inspect.getsource(module)) for module in (schema, source, targets))
    return {
        (section.name, ast.unparse(field.target)): ast.literal_eval(below.value)
        for module in modules
        for section in module.body
        if isinstance(section, ast.ClassDef)
        for field, below in pairwise(section.body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }
