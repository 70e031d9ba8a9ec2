"""Imports the readers of formats, which a lock from before they were pinned does not have."""

from importlib import import_module
from typing import Any

from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.data.listing import File


def reader_of(file: File, module: str, package: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise RecipeMismatch(
            f"{file.id}: the recipe's lock has no {package}, which reads such files. Add "
            f"`{package}` to `toolchain.packages`."
        ) from error
