"""Timing a command, with the peak memory of all that it starts, in a container or not."""

import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

SECONDS_BETWEEN_LOOKS = 0.25
# Forks can unshare pages without growing, which only the exact count shows.
SECONDS_BETWEEN_COUNTS = 5
_GONE = (psutil.NoSuchProcess, psutil.AccessDenied)


@dataclass
class Measured:
    seconds: float
    peak_bytes: int  # proportional set size, so pages that forks share count once
    status: int


def cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): it.strip() for key, _, it in (line.partition(":") for line in lines)}
    width = "AVX-512" if "avx512f" in facts["flags"] else "AVX2"
    name = f"{facts['model name']} (family {facts['cpu family']}, {width})"
    return f"{psutil.cpu_count()} cores of {name}"


def measure(command: list, log: Path, variables: dict[str, str]) -> Measured:
    """The command runs in the log's folder, and all that works in there counts as its own."""
    has_ended = threading.Event()
    with log.open("wb") as file, ThreadPoolExecutor() as pool:
        peak = pool.submit(_peak_memory, log.parent, has_ended)
        started = time.perf_counter()
        try:
            status = subprocess.call(
                command, env=variables, cwd=log.parent, stdout=file, stderr=subprocess.STDOUT
            )
            seconds = time.perf_counter() - started
        finally:
            has_ended.set()
        return Measured(seconds, peak.result(), status)


def _peak_memory(folder: Path, has_ended: threading.Event) -> int:
    """An exact count takes CPU time from the command, so it waits for a sign of growth."""

    @cache
    def is_ours(process: psutil.Process) -> bool:
        return Path(process.cwd()).is_relative_to(folder)

    peak, counted_at, resident_then = 0, 0.0, 0
    while not has_ended.wait(SECONDS_BETWEEN_LOOKS):
        members, resident = [], 0
        for process in psutil.process_iter():
            with suppress(*_GONE):
                if is_ours(process):
                    resident += process.memory_info().rss
                    members.append(process)
        may_be_higher = resident > max(peak, 1.01 * resident_then)
        if may_be_higher or time.monotonic() > counted_at + SECONDS_BETWEEN_COUNTS:
            with suppress(*_GONE):
                peak = max(peak, sum(member.memory_full_info().pss for member in members))
                counted_at, resident_then = time.monotonic(), resident
    return peak
