"""A layer's list of its own files, by which damage is found."""

import json
import os
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from toolchain.store.cache import read_entry

INVENTORY_FILE = "inventory.json"
_CLOCK_SLACK_NS = 10**9  # file systems keep a coarser time than the clock


def take_inventory(layer: Path) -> None:
    listed = {name: _facts(path, status) for name, path, status in _files(layer)}
    (layer / INVENTORY_FILE).write_text(json.dumps(listed, sort_keys=True))


def find_damage(layer: Path) -> str | None:
    """Reads just the files that changed since the last look, which is the inventory's mtime."""
    inventory, now = layer / INVENTORY_FILE, time.time_ns()
    if not (unseen := read_entry(inventory)):
        return f"{INVENTORY_FILE} is missing or damaged"
    last_look, has_read = inventory.stat().st_mtime_ns, False
    for name, path, status in _files(layer):
        if (listed := unseen.pop(name, None)) is None:
            if "__pycache__" not in name:  # running its Python by hand leaves those
                return f"{name} was added"
        elif status.st_ctime_ns >= last_look:
            has_read = True
            if _facts(path, status) != listed:
                return f"{name} was changed"
    if unseen:
        return f"{min(unseen)} is missing"
    if has_read:
        _set_last_look(inventory, now - _CLOCK_SLACK_NS)
    return None


def installed_paths(layer: Path) -> set[Path]:
    """The files and folders of a sound layer, less the inventory and the bytecode left since."""
    paths = set(layer.rglob("*")) - {layer / INVENTORY_FILE}
    if not (inventory := read_entry(layer / INVENTORY_FILE)):
        return paths  # just installed
    listed = {layer / name for name in inventory}
    listed |= {path.parent for path in listed}
    return {it for it in paths if it in listed or "__pycache__" not in it.parts[-2:]}


def distrust(layer: Path) -> None:
    """Make `find_damage` read every file until it has once found them all whole."""
    _set_last_look(layer / INVENTORY_FILE, 0)


def _set_last_look(inventory: Path, moment: int) -> None:
    with suppress(FileNotFoundError, PermissionError):  # only its owner may date a file
        os.utime(inventory, ns=(moment, moment))


def _files(layer: Path) -> Iterator[tuple[str, str, os.stat_result]]:
    folders, start = [str(layer)], len(str(layer)) + 1
    while folders:
        with os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif (name := entry.path[start:]) != INVENTORY_FILE:
                    yield name, entry.path, entry.stat(follow_symlinks=False)


def _facts(path: str, status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return f"-> {Path(path).readlink()}"
    checksum = 0
    with Path(path).open("rb", buffering=0) as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return f"{status.st_size} {checksum:08x} {status.st_mode & stat.S_IXUSR:o}"
