"""The recipe folder of an output: one self-contained recipe, its lock and the user's code."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from toolchain.errors import UsageError
from toolchain.recipe.code import UserCode
from toolchain.recipe.fields import KeyPath
from toolchain.recipe.lock import Lock, lock_text, source_request
from toolchain.recipe.schema import Recipe
from toolchain.recipe.source import Source
from toolchain.recipe.urls import public_url

_UNNAMED = "private-data"
_ENDING = re.compile(r"(\.tar)?\.[a-z]\w{0,11}$", re.IGNORECASE)


class _Dumper(yaml.SafeDumper):
    """Quotes all text that begins like a number, so that it is read back as text."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "'" if data[:1].isdigit() or data[:1] in "+-." else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def recipe_folder(
    recipe: Recipe, lock: Lock, code: dict[KeyPath, UserCode], paths: Mapping[str, Path] = {}
) -> dict[str, bytes]:
    """Holds no credential and no path of the machine that built it."""
    if recipe.data.private is not False and "data" in paths and paths["data"].is_file():
        recipe = _without_data_name(recipe, code)
    values = recipe.model_dump(mode="json", exclude_none=True)
    values["toolchain"]["indexes"] = [public_url(index) for index in recipe.toolchain.indexes]
    values["include"] = sorted({name for it in code.values() for name in it.included})
    folders = dict.fromkeys(folder for it in code.values() for folder in it.python_path)
    values["python_path"] = list(folders)
    locked = {}
    for role, (key, source) in recipe.sources().items():
        if role == "hub" and lock.hub_files:  # the lock pins each of its files
            locked[role] = lock.sources[role]
            continue
        pinned = _pinned(source, lock.sources[role].sha256)
        locked[role] = lock.sources[role].model_copy(update={"request": source_request(pinned)})
        _set(values, key, pinned.model_dump(exclude_none=True))
    files: dict[str, bytes] = {}
    for key, each in code.items():
        _set(values, key, each.reference)
        files |= each.files
    text = yaml.dump(values, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=100)
    own = {
        f"{recipe.name}.yaml": text.encode(),
        f"{recipe.name}.lock": lock_text(lock.model_copy(update={"sources": locked})).encode(),
    }
    if clash := own.keys() & files.keys():
        raise UsageError(
            f"`include` matches {min(clash)}, a name that the output needs; narrow it."
        )
    return files | own


def _without_data_name(recipe: Recipe, code: dict[KeyPath, UserCode]) -> Recipe:
    """A lone file's name is a part of its samples' names. It stays if the loader asks for it."""
    name = recipe.data.source.file_name
    texts = [
        str(recipe.data.args).encode(),
        *(t for it in code.values() for t in it.files.values()),
    ]
    if any(name.encode(errors="replace") in text for text in texts):
        return recipe
    return _with_data_name(recipe, _UNNAMED + _ending(name))


def with_real_data_name(recipe: Recipe, paths: Mapping[str, Path]) -> Recipe:
    """For a recorded recipe, whose loader may read something from the name."""
    found = paths.get("data")
    if found and recipe.data.source.path == _UNNAMED + _ending(found.name):
        return _with_data_name(recipe, found.name)
    return recipe


def _ending(name: str) -> str:
    return found[0] if (found := _ENDING.search(name)) else ""


def _with_data_name(recipe: Recipe, name: str) -> Recipe:
    source = recipe.data.source.model_copy(update={"path": name})
    return recipe.model_copy(update={"data": recipe.data.model_copy(update={"source": source})})


def _pinned(source: Source, sha256: str) -> Source:
    return source.model_copy(
        update={
            "url": source.url and [public_url(url) for url in source.url],
            "path": source.path and source.file_name,
            "sha256": sha256,
        }
    )


def _set(values: dict[Any, Any], key: KeyPath, value: object) -> None:
    for part in key[:-1]:
        values = values[part]
    values[key[-1]] = value
