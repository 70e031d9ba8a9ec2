"""Writes the reference of recipe keys from the recipe's JSON Schema.

    .venv/bin/python docs/make_reference.py

A key's description is its docstring in toolchain/recipe.
"""

import json
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

PAGE = Path(__file__).parent / "reference/keys.md"
INTRODUCTION = """\
# Recipe keys

<!-- docs/make_reference.py writes this page. Edit a key's docstring, and run that script. -->

This page lists every key of a recipe, and is made from what `ptebuild schema recipe` prints.
[Recipes](recipes.md) has an example, and says
[how values are read](recipes.md#how-values-are-read).
What goes under `args` depends on [the loader](data.md) or [the task](../how-to/hub.md).
In a heading, `NAME` stands for a name that you choose, and `[]` for each item of a list.
"""
# A section is named after the first key that leads to it, except for these.
HEADINGS = {"Recipe": "The top level", "Source": "A source"}
GUIDES = {
    "toolchain": "[Toolchains, locks and the cache](../how-to/toolchains.md)",
    "model": "[Your own model](../how-to/models.md) and [Hub models](../how-to/hub.md)",
    "model.task": "[Detectors](../how-to/detectors.md#bring-your-own-detector)",
    "model.methods.NAME": "[Methods, state and dynamic shapes](../how-to/methods.md)",
    "model.slices.NAME": "[Parts of an output](../explanation/accuracy.md#parts-of-an-output)",
    "data": "[Data](data.md) and [Privacy](../explanation/privacy.md)",
    "targets.NAME": "[Precisions](../how-to/precisions.md)",
    "targets.NAME.repairs": "[Repairs](../explanation/repairs.md)",
    "gates": "[Set gates](../explanation/accuracy.md#set-gates)",
    "limits": "[Set limits](../explanation/builds.md#set-limits)",
    "app": "[Android](../how-to/android.md#1-match-the-runtime-to-the-compiler)",
    "A source": "[Say where files come from](recipes.md#say-where-files-come-from)",
}
TYPES = {"string": "text", "boolean": "`true` or `false`", "array": "list", "object": "mapping"}
BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "over",
    "maximum": "at most",
    "exclusiveMaximum": "under",
    "multipleOf": "a multiple of",
}


def choices(value: Schema) -> Iterator[Schema]:
    """The forms that a value may take, without null, which every key takes."""
    if nested := value.get("anyOf") or value.get("oneOf"):
        for choice in nested:
            yield from choices(choice)
    elif value.get("type") != "null":
        yield value


def references(value: Schema, path: str) -> Iterator[tuple[str, str]]:
    """Each section that a key holds, with the path to it."""
    for choice in choices(value):
        if "$ref" in choice:
            yield choice["$ref"], path
        for key, step in (("items", "[]"), ("additionalProperties", ".NAME")):
            if isinstance(choice.get(key), dict):
                yield from references(choice[key], path + step)


def sections(schema: Schema) -> dict[str, tuple[str, Schema]]:
    """The heading and the schema of each section, by its reference."""
    found = {"#": (HEADINGS["Recipe"], schema)}
    waiting = deque([("", schema)])
    while waiting:
        prefix, section = waiting.popleft()
        for key, value in section.get("properties", {}).items():
            for reference, path in references(value, prefix + key):
                if reference not in found:
                    name = reference.rpartition("/")[2]
                    heading = HEADINGS.get(name, path)
                    if any(heading == taken for taken, _ in found.values()):
                        heading += f" as {name}"
                    found[reference] = (heading, schema["$defs"][name])
                    waiting.append((f"{path}.", schema["$defs"][name]))
    return found


def literal(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def kind_of(choice: Schema, links: dict[str, str]) -> str:
    if "$ref" in choice:
        return links[choice["$ref"]]
    if "const" in choice or "enum" in choice:
        return ", ".join(map(literal, choice.get("enum") or [choice["const"]]))
    if "items" in choice:
        return f"list of {kinds_of(choice['items'], links)}"
    if isinstance(entry := choice.get("additionalProperties"), dict):
        named = next(references(entry, ""), None)
        return f"mapping of names to {kinds_of(entry, links)}" if named else "mapping"
    types = choice.get("type", "anything")
    names = " or ".join(TYPES.get(it, it) for it in ([types] if isinstance(types, str) else types))
    # A bound of billions is only the width of an integer.
    bounds = [f"{word} {choice[key]}" for key, word in BOUNDS.items() if choice.get(key, 1e9) < 1e9]
    return ", ".join([names, *bounds])


def kinds_of(value: Schema, links: dict[str, str]) -> str:
    kinds = [kind_of(choice, links) for choice in choices(value)]
    return " or ".join("a list of those" if it == f"list of {kinds[0]}" else it for it in kinds)


def description(value: Schema) -> str:
    return " ".join(value.get("description", "").split()).replace("|", r"\|")


def row(key: str, value: Schema, links: dict[str, str]) -> str:
    default = value.get("default")
    shown = (
        "" if default is None or default == [] or isinstance(default, dict) else literal(default)
    )
    return f"| `{key}` | {kinds_of(value, links)} | {shown} | {description(value)} |"


def reference_page(schema: Schema) -> str:
    found = sections(schema)
    links = {}
    for reference, (heading, _) in found.items():
        anchor = "".join(it for it in heading.lower() if it.isalnum() or it in " _-")
        word = heading.lower() if heading in HEADINGS.values() else "section"
        links[reference] = f"[{word.removeprefix('a ')}](#{anchor.replace(' ', '-')})"

    def in_the_recipes_order(section: tuple[str, Schema]) -> int:
        keys = [HEADINGS["Recipe"], *schema["properties"]]
        first = section[0].partition(".")[0]
        return keys.index(first) if first in keys else len(keys)

    parts = [INTRODUCTION]
    for heading, section in sorted(found.values(), key=in_the_recipes_order):
        parts.append(f"## {heading}\n" if heading in HEADINGS.values() else f"## `{heading}`\n")
        guide = f"See {GUIDES[heading]}." if heading in GUIDES else ""
        if lead := f"{description(section)} {guide}".strip():
            parts.append(lead + "\n")
        rows = [row(key, value, links) for key, value in section.get("properties", {}).items()]
        parts.append(
            "\n".join(["| Key | Value | Default | Meaning |", "|---" * 4 + "|", *rows, ""])
        )
    return "\n".join(parts)


if __name__ == "__main__":
    printed = subprocess.check_output([sys.executable, "-m", "ptebuild", "schema", "recipe"])
    PAGE.write_text(reference_page(json.loads(printed)), "utf-8")
