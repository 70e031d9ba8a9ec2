"""From a path or a shipped name to a checked recipe."""

import os
import typing
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from toolchain.catalog.backends import sdks
from toolchain.errors import Problem, RecipeError, UsageError
from toolchain.recipe.document import Document, inside_args, read_document
from toolchain.recipe.fields import KeyPath, WrongAt
from toolchain.recipe.loaders import HOW_TO_NORMALIZE, HUB_LOADER_ARGS, LOADER_ARGS, lacks_normalize
from toolchain.recipe.schema import Recipe
from toolchain.recipe.shipped import shipped_recipes
from toolchain.recipe.spelling import unknown
from toolchain.recipe.urls import without_credentials

MAX_EXTENDS = 16

_SOURCES = {
    ("toolchain", "executorch"),
    *(("toolchain", name) for name in sdks()),
    ("model", "weights"),
    ("model", "exported"),
    ("model", "hub"),
    ("data", "source"),
}
_NOT_KEYS = ("<version>", "<source>", "<list>", "<mapping>", "[key]")
_Checked = TypeVar("_Checked", bound=BaseModel)


@dataclass(frozen=True)
class RecipeFile:
    """A recipe, and the file and line that each of its keys came from."""

    recipe: Recipe
    path: Path
    document: Document
    is_shipped: bool  # named, not given by path: nothing may be written beside it

    def problem(self, key: KeyPath, message: str) -> Problem:
        return _problem(self.document, key, message)

    def with_layout(self, layout: str) -> "RecipeFile":
        """As if it stated that one."""
        task = {"name": self.recipe.model.described_task.name, "layout": layout}
        values = merge(self.document.values, {"model": {"task": task}})
        return replace(self, recipe=_checked(values, self.document))

    def folder_of(self, key: KeyPath) -> Path:
        """A relative path starts at the file that states it, which `extends` may have named."""
        return _origin(self.document, key)[0].parent.resolve()

    @property
    def files(self) -> list[Path]:
        """This recipe and the ones that it extends."""
        return list(dict.fromkeys([self.path, *(it for it, _ in self.document.origins.values())]))

    def as_written(self, key: KeyPath, path: str) -> Path:
        """With its links not yet followed."""
        return self.folder_of(key) / user_path(path.replace("\\", "/"))

    def locate(self, key: KeyPath, path: str) -> Path:
        place = self.as_written(key, path)
        try:
            resolved = place.resolve()
            resolved.exists()  # raises for a name that is too long
        except (RuntimeError, OSError, ValueError) as error:
            message = f"this path cannot be followed ({type(error).__name__}: {error}); correct it"
            raise RecipeError(self.problem(key, message)) from error
        return resolved

    def local_paths(self) -> dict[str, Path]:
        """Where each `path` source is."""
        paths = {}
        for role, (key, source) in self.recipe.sources().items():
            if not source.path:
                continue
            paths[role] = path = self.locate(key, source.path)
            if not path.exists():
                message = f"there is no {path}; a path starts at the recipe's folder"
                raise RecipeError(self.problem((*key, "path"), message))
            if self.path.resolve().is_relative_to(path):
                message = "this folder holds the lock, which would change its hash; use a subfolder"
                raise RecipeError(self.problem((*key, "path"), message))
        return paths


def user_path(path: str | os.PathLike[str]) -> Path:
    """As a shell reads it: the name of a user who does not exist stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def load_recipe(name: str | os.PathLike[str]) -> RecipeFile:
    given = os.fspath(name)
    path = _find(given, Path())
    if path is None:
        raise UsageError(_not_found(given))
    document = _read_with_bases(path, ())
    document.values.setdefault("name", path.stem)
    is_shipped = path == shipped_recipes().get(given)
    return RecipeFile(recipe_in(document), path, document, is_shipped)


def recipe_in(document: Document) -> Recipe:
    return _checked(document.values, document)


def _checked(values: dict[str, Any], document: Document) -> Recipe:
    recipe = _validate(Recipe, values, document, ())
    built_in = LOADER_ARGS | HUB_LOADER_ARGS if recipe.tokenizer_role else LOADER_ARGS
    if arguments := built_in.get(recipe.data.loader):
        files = {it: "" for it in recipe.data.files if f"data.{it}" != recipe.tokenizer_role}
        args = _validate(arguments, recipe.data.args | files, document, ("data", "args"))
        whole = _within_the_context(
            recipe, args.model_dump(mode="json", exclude=set(files)), document
        )
        recipe = recipe.model_copy(update={"data": recipe.data.model_copy(update={"args": whole})})
    has_weights = recipe.model.weights or recipe.model.hub
    if lacks_normalize(recipe.data.loader, recipe.data.args) and not has_weights:
        message = f"only you know how the model's pixels are normalized. {HOW_TO_NORMALIZE}"
        raise RecipeError(_problem(document, ("data", "args"), message))
    return recipe


def _within_the_context(recipe: Recipe, args: dict[str, Any], document: Document) -> dict[str, Any]:
    """The loader's arguments. Their default gives way to a language model's smaller context."""
    if (recipe.model.described_task.name, recipe.data.loader) != ("text-generation", "text"):
        return args
    tokens, context = args["tokens"], recipe.model.hub_args["context"]
    if tokens > context and "tokens" in recipe.data.args:
        message = f"samples of {tokens} tokens do not fit a context of {context}; lower `tokens`"
        raise RecipeError(_problem(document, ("data", "args", "tokens"), message))
    return args | {"tokens": min(tokens, context)}


def _find(name: str, folder: Path) -> Path | None:
    path = folder / user_path(name.replace("\\", "/"))
    return path if os.path.isfile(path) else shipped_recipes().get(name)  # noqa: PTH113


def _not_found(name: str) -> str:
    name = without_credentials(name)
    return f"there is no file {name}, and it is an " + unknown(
        "shipped recipe", name, shipped_recipes()
    )


def _read_with_bases(path: Path, children: tuple[Path, ...]) -> Document:
    own = read_document(path)
    base = Document({})
    if (parent := own.values.pop("extends", None)) is not None:
        found = _find(parent, path.parent) if isinstance(parent, str) else None
        if found is None:
            raise RecipeError(_problem(own, ("extends",), _not_found(str(parent))))
        children = (*children, path.resolve())
        if found.resolve() in children or len(children) > MAX_EXTENDS:
            message = f"the chain of recipes loops, or is over {MAX_EXTENDS} long; cut it"
            raise RecipeError(_problem(own, ("extends",), message))
        base = _read_with_bases(found, children)
        _keep_other_data_private(base.values.get("data"), own.values.get("data"))
    return Document(merge(base.values, own.values), base.origins | own.origins)


def _keep_other_data_private(base: object, own: object) -> None:
    """That one recipe's samples are public says nothing of those that replace them."""
    if isinstance(base, dict) and isinstance(own, dict) and own.keys() & {"source", "files"}:
        with suppress(ValidationError):
            if not TypeAdapter(bool).validate_python(base.get("private")):
                del base["private"]


def merge(base: dict[str, Any], own: dict[str, Any], path: KeyPath = ()) -> dict[str, Any]:
    merged = dict(base)
    for key, value in own.items():
        here = (*path, key)
        if value is None and not inside_args(here):
            merged.pop(key, None)
        elif isinstance(value, dict):
            is_source = here in _SOURCES or path in (("model", "files"), ("data", "files"))
            inherited = None if is_source else base.get(key)
            merged[key] = merge(inherited if isinstance(inherited, dict) else {}, value, here)
        else:
            merged[key] = value
    return merged


def _origin(document: Document, key: KeyPath) -> tuple[Path, int]:
    while key not in document.origins:
        key = key[:-1]
    return document.origins[key]


def _problem(document: Document, key: KeyPath, message: str) -> Problem:
    message = without_credentials(message)
    dotted = ".".join(part for part in key if isinstance(part, str))
    return Problem(*_origin(document, key), f"{dotted}: {message}" if dotted else message)


def _validate(
    section: type[_Checked], values: dict[str, Any], document: Document, prefix: KeyPath
) -> _Checked:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        # A misspelled key is also a missing one: the spelling comes first.
        details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        explained = (_explain(section, detail) for detail in details[:20])
        problems = [_problem(document, (*prefix, *key), text) for key, text in explained]
        raise RecipeError(*problems) from None


def _explain(section: type[BaseModel], detail: ErrorDetails) -> tuple[KeyPath, str]:
    key = tuple(part for part in detail["loc"] if part not in _NOT_KEYS)
    cause = detail.get("ctx", {}).get("error")
    if detail["type"] == "extra_forbidden":
        return key, unknown("key", str(key[-1]), _keys_at(section, key[:-1]))
    if detail["type"] == "missing":
        return key, "this is required; add it"
    if cause is not None:
        return (*key, *(cause.path if isinstance(cause, WrongAt) else ())), str(cause)
    if detail["type"] in ("model_type", "dict_type"):
        example = ", such as {path: ...} or {url: ...}" if key in _SOURCES else ""
        return key, f"expected a mapping{example}"
    expected = detail["msg"].replace("Input should be", "expected", 1)
    is_scalar = isinstance(detail["input"], str | int | float)
    return key, expected + (
        f" (got {without_credentials(str(detail['input']))[:60]!r})" if is_scalar else ""
    )


def _keys_at(section: type[BaseModel], path: KeyPath) -> list[str]:
    for part in path:
        if isinstance(part, str) and part in section.model_fields:
            section = next(_sections_in(section.model_fields[part].annotation), section)
    return [*section.model_fields, *(["extends"] if section is Recipe else [])]


def _sections_in(annotation: object) -> Iterator[type[BaseModel]]:
    if arguments := typing.get_args(annotation):
        for argument in arguments:
            yield from _sections_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
