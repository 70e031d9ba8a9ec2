"""Timing a command, with the peak memory of its whole process tree."""

import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

SECONDS_BETWEEN_LOOKS = 1


@dataclass
class Measured:
    seconds: float
    peak_bytes: int  # proportional set size, so pages that forks share count once
    status: int


def measure(command: list, log: Path, variables: dict[str, str]) -> Measured:
    started, peak = time.perf_counter(), 0
    with (
        log.open("wb") as file,
        psutil.Popen(
            command, env=variables, cwd=log.parent, stdout=file, stderr=subprocess.STDOUT
        ) as process,
    ):
        while True:
            with suppress(psutil.TimeoutExpired):
                status = process.wait(SECONDS_BETWEEN_LOOKS)
                return Measured(time.perf_counter() - started, peak, status)
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in tree))
