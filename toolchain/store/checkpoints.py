"""What a checkpoint and the settings beside it say of themselves, read without torch."""

import json
from pathlib import Path
from typing import Any

_MOST_HEADER_BYTES = 100_000_000  # the format's own limit


def is_lfs_pointer(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(64).startswith(b"version https://git-lfs")


def json_object(content: bytes | str) -> dict[str, Any] | None:
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def safetensors_header(file: Path) -> dict[str, Any] | None:
    """Each tensor's dtype and shape by its name, and `__metadata__`. None for any other file."""
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        return json_object(stream.read(length)) if length <= _MOST_HEADER_BYTES else None
