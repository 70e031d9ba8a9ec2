"""Ending work that has stopped getting anywhere, however long it may take while it does."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

_LOOKS = 10
_Result = TypeVar("_Result")


async def unless_silent(
    work: Awaitable[_Result], progress: Callable[[], int], seconds: float
) -> _Result:
    """Await `work`, or raise TimeoutError once `progress` has stood still for `seconds`."""
    task = asyncio.ensure_future(work)
    last, idle_looks = progress(), 0
    while idle_looks < _LOOKS:
        await asyncio.wait([task], timeout=seconds / _LOOKS)
        if task.done():
            return task.result()
        now = progress()
        last, idle_looks = now, idle_looks + 1 if now == last else 0
    task.cancel()
    raise TimeoutError(f"the server went silent for {seconds:g} s")


def folder_size(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a finished download is renamed
            size += path.stat().st_size
    return size
