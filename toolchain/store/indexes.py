"""Which package indexes uv is told of, beyond those in the user's own settings for it."""

import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from toolchain.errors import SourceError
from toolchain.recipe.urls import web_address
from toolchain.store.pip_settings import pip_setting

_PIP_VARIABLES = {"PIP_INDEX_URL": "UV_INDEX_URL", "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL"}
_LOGIN = re.compile(r"(https?://)([^/?#]+)@([^/?#]+)")


def index_variables(recipe_indexes: Sequence[str]) -> dict[str, str]:
    """Not options, because every user of the machine can read a password on a command line."""
    variables = _from_pip_files()
    for pip, uv in _PIP_VARIABLES.items():
        if urls := os.environ.get(uv) or os.environ.get(pip):
            variables[uv] = " ".join(urls.split())
    if recipe_indexes:
        variables["UV_INDEX"] = " ".join([*recipe_indexes, os.environ.get("UV_INDEX", "")]).strip()
    return variables


def index_login(url: str) -> str | None:
    """The `user:password` of an index on `url`'s server. uv leaves it out of a file's URL."""
    names = ("UV_DEFAULT_INDEX", "UV_INDEX", *_PIP_VARIABLES.values(), *_PIP_VARIABLES)
    in_files = filter(None, map(pip_setting, ("index-url", "extra-index-url")))
    texts = [*(os.environ.get(name, "") for name in names), *(it.value for it in in_files)]
    for index in " ".join(texts).split():
        if (match := _LOGIN.search(index)) and url.startswith(f"{match[1]}{match[3].lower()}/"):
            return match[2]
    return None


def _from_pip_files() -> dict[str, str]:
    """uv ranks a variable above its own files, so pip's are left out where they would win."""
    files = _uv_files()
    tables = [*files, *(file["pip"] for file in files if isinstance(file.get("pip"), dict))]
    if _is_set("UV_DEFAULT_INDEX", "UV_INDEX_URL") or any(map(_names_default_index, tables)):
        return {}
    keys = {"UV_INDEX_URL": "index-url"}
    in_files = any(table.get("index") or table.get("extra-index-url") for table in tables)
    if not in_files and not _is_set("UV_INDEX", "UV_EXTRA_INDEX_URL"):
        keys["UV_EXTRA_INDEX_URL"] = "extra-index-url"
    return {
        variable: " ".join(_checked(url, setting.origin) for url in setting.value.split())
        for variable, key in keys.items()
        if (setting := pip_setting(key))
    }


def _checked(url: str, origin: str) -> str:
    """uv would quote a malformed URL, in which no password can be recognised and hidden."""
    try:
        return url if url.startswith(("file:", "/")) else web_address(url)
    except ValueError as error:
        raise SourceError(
            f"{origin} is neither a usable URL nor an absolute path. Begin it with https://, and "
            "write / # ? [ ] @ in a password as %2F %23 %3F %5B %5D %40."
        ) from error


def _names_default_index(table: dict[str, Any]) -> bool:
    listed = table["index"] if isinstance(table.get("index"), list) else []
    is_listed = any(isinstance(index, dict) and index.get("default") for index in listed)
    return bool(is_listed or table.get("index-url") or table.get("no-index"))


def _uv_files() -> list[dict[str, Any]]:
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [_parsed(Path(chosen))]
    if _is_on("UV_NO_CONFIG"):
        return []
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    shared = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep), "/etc"]
    system = [] if _is_on("UV_NO_SYSTEM_CONFIG") else _uv_files_in(shared)[:1]
    return [_parsed(path) for path in (*_uv_files_in([home]), *system)]


def _uv_files_in(folders: Sequence[str]) -> list[Path]:
    return [path for it in folders if os.access(path := Path(it, "uv/uv.toml"), os.R_OK)]


def _parsed(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8"))
    except (OSError, ValueError) as error:
        raise SourceError(
            f"Could not read uv's settings in {path}: {type(error).__name__}: {error}. "
            "Correct the file, in TOML 1.0."
        ) from error


def _is_set(*variables: str) -> bool:
    return any(map(os.environ.get, variables))


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "on", "t", "true", "y", "yes")
