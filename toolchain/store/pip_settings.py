"""Reading pip's configuration files, without needing pip."""

import configparser
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from toolchain.errors import SourceError

_FILE = "pip.conf"


@dataclass(frozen=True)
class PipSetting:
    value: str
    origin: str


def pip_setting(key: str) -> PipSetting | None:
    """What the files give `pip install`: a later file wins, and `[install]` over any `[global]`."""
    found = {}
    for path in _files():
        parser = _parsed(path)
        for section in parser.sections():
            for name, value in parser.items(section):
                if name.replace("_", "-").removeprefix("--") == key:
                    found[section] = PipSetting(value.strip(), f"`{key}` in {path}")
    ranked = (found.get(section) for section in ("install", "global"))
    return next((setting for setting in ranked if setting and setting.value), None)


def _files() -> list[Path]:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (pathlib's fails without a home)
    if sys.platform == "darwin":
        system = [Path("/Library/Application Support/pip")]
        library = home / "Library/Application Support/pip"
        user = library if library.is_dir() else home / ".config/pip"
    else:
        shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
        system = [*(Path(folder, "pip") for folder in shared), Path("/etc")]
        user = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "pip")
    if chosen and Path(chosen).exists():  # it takes the place of the user's files
        return [*(folder / _FILE for folder in (*system, Path(sys.prefix))), Path(chosen)]
    return [folder / _FILE for folder in (*system, home / ".pip", user, Path(sys.prefix))]


def _parsed(path: Path) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser()
    try:
        parser.read(path, encoding="utf-8")  # skips a file that it cannot open, as pip does
    except (configparser.Error, UnicodeDecodeError) as error:
        # Not chained: the parser's text quotes the line, and a password with it.
        raise SourceError(
            f"Could not read pip's settings in {path}: {type(error).__name__}. "
            f"Correct the file, or set PIP_CONFIG_FILE={os.devnull} to do without it."
        ) from None
    return parser
