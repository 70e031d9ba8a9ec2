"""The modules that a Python file imports, and the files that may hold them."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from toolchain.errors import Problem, RecipeError


class Import(NamedTuple):
    module: str
    level: int  # the number of leading dots
    name: str | None = None  # what is taken from the module, which may be a module too

    def files(self, importer: Path, search: list[Path]) -> Iterator[Path]:
        folders = list(importer.parents)[self.level - 1 : self.level] if self.level else search
        for folder in folders:
            yield from files_of(".".join(filter(None, (self.module, self.name))), folder)


def files_of(module: str, folder: Path) -> Iterator[Path]:
    """The module's file and those of the packages that it lies in."""
    for part in filter(str.isidentifier, module.split(".")):
        compiled = sorted([*folder.glob(f"{part}.*.so"), folder / f"{part}.so"])
        yield from filter(
            Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py", *compiled)
        )
        folder /= part


def imports_of(path: Path) -> Iterator[Import]:
    for node in ast.walk(_parsed(path)):
        match node:
            case ast.Import(names=names):
                yield from (Import(alias.name, 0) for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                yield from (Import(module or "", level, alias.name) for alias in names)
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield Import(name.lstrip("."), len(name) - len(name.lstrip(".")))
            case ast.Assign(
                targets=[ast.Name(id="__all__")], value=ast.List(elts=names) | ast.Tuple(elts=names)
            ) if path.name == "__init__.py":  # `from package import *` imports these
                yield from (
                    Import(str(it.value), 1) for it in names if isinstance(it, ast.Constant)
                )


def _parsed(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise RecipeError(Problem(path, error.lineno or 1, f"SyntaxError: {error.msg}")) from error
    except (RecursionError, MemoryError, ValueError) as error:
        message = (
            f"Python cannot parse this file ({type(error).__name__}: {error}). Split any very long "
            "expression, and save the file as UTF-8"
        )
        raise RecipeError(Problem(path, 1, message)) from error
