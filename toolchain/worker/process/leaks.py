"""Noticing descriptors and memory that grow with every sample."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle, islice, pairwise
from pathlib import Path
from statistics import median

from toolchain.worker.core.errors import InputError
from toolchain.worker.process.context import Context
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.process.system import free_heap_bytes, memory_field, open_file_count

_SUSPICIOUS_DESCRIPTORS = 8
_PLATEAU_SAMPLES = 32
_MEMORY_WINDOWS = 4
_MIN_WINDOW = 3
_NOTABLE_BYTES_A_SAMPLE = 64 * 1024
_NOTABLE_BYTES = 8 * 2**20


class DescriptorGuard:
    """A cache of open files grows like a leak at first. Only a leak never levels off.

    So once growth shows, a fork loads the drawn samples round and round, without the model,
    until the count either levels off or passes a quarter of the limit.
    """

    def __init__(self, reload: Callable[[], Iterator[object]], context: Context) -> None:
        self._reload = reload
        self._context = context
        self._baseline: int | None = None
        self._is_bounded = False

    def after_sample(self) -> None:
        count = open_file_count(os.getpid())
        self._baseline = self._baseline or count
        if not self._is_bounded and count - self._baseline >= _SUSPICIOUS_DESCRIPTORS:
            (held,) = fan_out(self._probe, [None], self._context)
            self._context.messenger.warning(f"the loader keeps up to {held} files open")
            self._is_bounded = True

    def _probe(self, once: Sequence[None]) -> Iterator[int]:
        limit = self._context.limits["open_files"]
        counts = [open_file_count(os.getpid())]
        for _ in self._reload():
            counts.append(max(counts[-1], open_file_count(os.getpid())))
            if len(counts) > _PLATEAU_SAMPLES and counts[-1] == counts[-1 - _PLATEAU_SAMPLES]:
                break
            if (grown := counts[-1] - counts[0]) > limit // 4:
                raise InputError(
                    f"the loader leaks {grown / (len(counts) - 1):.1f} file descriptors a sample, "
                    f"and the limit is {limit}. It holds: {_held_files()}. Close each file before "
                    "`__getitem__` returns, for example with `with Image.open(path) as image:`."
                )
        yield counts[-1] - (self._baseline or 0)


def _held_files() -> str:
    held: Counter[str] = Counter()
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            if int(link.name) > 2 and "/stacks/" not in (target := str(link.readlink())):
                held[target] += 1
    files = sorted(held, key=lambda name: (not name.startswith("/"), -held[name], name))
    return ", ".join(files[:3]) + (f" and {len(files) - 3} more" if len(files) > 3 else "")


def endlessly(load: Callable[[int], object], indices: Sequence[int]) -> Iterator[object]:
    return map(load, islice(cycle(indices), 100_000))


class MemoryGuard:
    def __init__(self, context: Context) -> None:
        self._messenger = context.messenger
        self._used: list[int] = []
        self._free_at_first = free_heap_bytes()
        self._next_look = _MIN_WINDOW * _MEMORY_WINDOWS
        self._shapes: set[object] = set()
        self._kernels = 0

    def after_sample(self, shapes: object = None) -> None:
        """A model's kernels are compiled for each of its `shapes`, and kept in a bounded cache."""
        # A cache that turns over leaves holes in the heap, which are resident but not leaked.
        holes = max(0, free_heap_bytes() - self._free_at_first)
        used = memory_field(os.getpid(), "status", "RssAnon") - holes
        if self._used and shapes not in self._shapes:
            self._kernels = used - self._used[-1]
        self._shapes.add(shapes)
        self._used.append(used - self._kernels)
        # A cache may yet level off, so for now this is shown only if memory runs out.
        if len(self._used) >= self._next_look:
            self._next_look += 1 + len(self._used) // 16
            self._messenger.growth(self._growth())

    def report(self) -> None:
        if growth := self._growth():
            self._messenger.warning(growth)

    def _growth(self) -> str | None:
        if not (rate := steady_growth(self._used)):
            return None
        return (
            f"memory grows steadily, by {rate / 2**20:.2f} MiB a sample over {len(self._used)} "
            "samples: the loader or the model keeps something"
        )


def steady_growth(used: Sequence[int]) -> float | None:
    """Bytes a sample, if the later half of the run still grows all the way to its end."""
    width = max(len(used) // (2 * _MEMORY_WINDOWS), _MIN_WINDOW)
    tail = used[-width * _MEMORY_WINDOWS :]
    if len(tail) < width * _MEMORY_WINDOWS:
        return None
    floors = [min(tail[start : start + width]) for start in range(0, len(tail), width)]
    steps = [(later - earlier) / width for earlier, later in pairwise(floors)]
    rate = median(steps)
    is_steady = min(steps) >= max(rate / 4, _NOTABLE_BYTES_A_SAMPLE)
    return rate if is_steady and rate * len(used) >= _NOTABLE_BYTES else None
