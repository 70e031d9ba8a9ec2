"""The recipe's JSON Schema, for editors."""

from typing import Any

from toolchain.recipe import schema
from toolchain.recipe.described import WithDocstrings
from toolchain.recipe.fields import JSON_SCHEMA_DIALECT

_NULL = {"type": "null"}


def json_schema() -> dict[str, Any]:
    """Under `extends` any key may be missing, and any may be null."""
    result = schema.Recipe.model_json_schema(schema_generator=WithDocstrings)
    result["properties"]["extends"] = {"type": "string"}
    for section in (result, *result["$defs"].values()):
        section.pop("required", None)
        for key, value in section["properties"].items():
            section["properties"][key] = _or_null(value)
    return {"$schema": JSON_SCHEMA_DIALECT, **result}


def _or_null(value: dict[str, Any]) -> dict[str, Any]:
    if isinstance(entry := value.get("additionalProperties"), dict):
        value["additionalProperties"] = {"anyOf": [entry, _NULL]}
    if _NULL in value.get("anyOf", []):
        return value
    notes: dict[str, Any] = {
        key: value.pop(key) for key in ("default", "description") if key in value
    }
    return {"anyOf": [value, _NULL], **notes}
