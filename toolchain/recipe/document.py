"""Reading one YAML file into plain values, remembering the line of each key.

Outside `args` and `constants` a scalar stays as it was typed, and the schema converts it. That
keeps `version: 1.10` from becoming 1.1, and a target called `no` from becoming false.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import yaml

from toolchain.errors import Problem, RecipeError, UsageError
from toolchain.recipe.fields import KeyPath

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_CHARACTERS = 4 * MAX_BYTES

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + name for name in ("str", "int", "float", "bool", "timestamp", "value")}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,99})")
_FLOAT = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")
_ARGS = (("model", "args"), ("model", "constants"), ("data", "args"))


def inside_args(path: KeyPath) -> bool:
    return len(path) > 2 and path[:2] in _ARGS


@dataclass
class Document:
    values: dict[str, Any]
    origins: dict[KeyPath, tuple[Path, int]] = field(default_factory=dict)


def read_document(file: Path) -> Document:
    with file.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UsageError(f"{file} is over {MAX_BYTES // 1024} KiB, too large to be a recipe")
    reader = _Reader(file)
    try:
        reader.check_depth(content)
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        detail = ", ".join(filter(None, (error.context, error.problem)))
        hint = "; indent with spaces, not tabs" if "'\\t'" in detail else ""
        if "\N{NO-BREAK SPACE}".encode() in content:
            hint += "; the file holds no-break spaces, which have to be plain ones"
        line = mark.line + 1 if mark else 1
        raise RecipeError(Problem(file, line, f"not valid YAML: {detail}{hint}")) from error
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        message = f"not readable as text ({error.reason}); save the recipe as UTF-8"
        raise RecipeError(Problem(file, line, message)) from error
    if not isinstance(root, yaml.MappingNode):
        message = "a recipe is a mapping with `model`, `data` and `targets`; try `ptebuild init`"
        raise RecipeError(Problem(file, 1, message))
    return Document(reader.convert(root, ()), reader.origins)


class _Reader:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.origins: dict[KeyPath, tuple[Path, int]] = {(): (file, 1)}
        self.count = self.characters = 0

    def refuse(self, where: yaml.Node | yaml.Event, message: str) -> NoReturn:
        line = where.start_mark.line + 1 if where.start_mark else 1
        raise RecipeError(Problem(self.file, line, message))

    def check_depth(self, content: bytes) -> None:
        depth = 0
        for event in yaml.parse(content, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                self.refuse(event, f"nested deeper than {MAX_DEPTH} levels; flatten it")

    def spend(self, node: yaml.Node, depth: int) -> None:
        self.count += 1
        if self.count > MAX_VALUES or depth > MAX_DEPTH:
            self.refuse(node, f"aliases expand past {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        self.characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self.characters > MAX_CHARACTERS:
            self.refuse(node, f"aliases expand past {MAX_CHARACTERS:,} characters; use fewer")

    def convert(self, node: yaml.Node, path: KeyPath) -> Any:
        self.spend(node, len(path))
        if isinstance(node, yaml.ScalarNode):
            return self.scalar(node, path)
        is_list = isinstance(node, yaml.SequenceNode)
        entries: dict[Any, tuple[yaml.Node, yaml.Node]] = (
            {index: (item, item) for index, item in enumerate(node.value)}
            if is_list
            else self.entries(node, 0)
        )
        converted = {}
        for key, (key_node, value) in entries.items():
            self.origins[*path, key] = (self.file, key_node.start_mark.line + 1)
            converted[key] = self.convert(value, (*path, key))
        return list(converted.values()) if is_list else converted

    def entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode):
            self.refuse(node, "`<<` takes a mapping, or a list of mappings")
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self.spend(key, depth)
            if key.tag == _TAG + "merge":
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    self.spend(other, depth)
                    merged = self.entries(other, depth + 1) | merged
            elif not isinstance(key, yaml.ScalarNode):
                self.refuse(key, "a key must be plain text")
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                self.refuse(key, f"{key.value!r} is already set on line {first}; keep one")
            else:
                own[key.value] = (key, value)
        return merged | own

    def scalar(self, node: yaml.ScalarNode, path: KeyPath) -> object:
        text: str = node.value
        if node.tag == _TAG + "null":
            # `null` removes an inherited key, and a method's bare name asks for its defaults.
            return {} if not text and path[:-1] == ("model", "methods") else None
        if node.tag not in _PLAIN_TAGS:
            self.refuse(node, f"the tag {node.tag} is not supported; write a plain value")
        if node.style or not inside_args(path):
            return text
        if node.tag == _TAG + "bool":
            return text.lower() in ("true", "yes", "on")
        if _INTEGER.fullmatch(text):
            return int(text.replace("_", ""))
        if _FLOAT.fullmatch(text):
            return float(text)
        if node.tag in (_TAG + "int", _TAG + "float") or text.isdecimal():
            self.refuse(node, f"{text[:40]} is ambiguous; write a plain decimal, or quote it")
        return text
