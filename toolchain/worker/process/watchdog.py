"""Watching the running tasks for hangs, overruns and memory, from outside them."""

import os
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from toolchain.protocol import CUDA_CALLED_STATUS, HOW_TO_GET_CUDA
from toolchain.protocol.events import Failure, FailureKind, Limits
from toolchain.worker.process import system
from toolchain.worker.process.system import Process

_MAX_WARNINGS = 20
# A loop that only sleeps and polls uses a little CPU too.
_BUSY_SHARE = 0.02
_MEMORY_EVERY_SECONDS = 2


@dataclass
class Watched:
    id: int
    pid: int | None = None  # none while the launcher imports on its behalf
    started: float = field(default_factory=time.monotonic)
    last_sign_of_life: float = field(default_factory=time.monotonic)
    cpu_seconds: float = 0.0
    samples: dict[int, str | None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    growth: str | None = None
    peak_open_files: int = 0
    peak_memory: int = 0
    out_of_memory_kills: int = field(default_factory=system.out_of_memory_kills)

    def warn(self, text: str) -> None:
        if text not in self.warnings and len(self.warnings) < _MAX_WARNINGS:
            self.warnings.append(text)

    def failure(self, message: str, kind: FailureKind, pid: int | None = None) -> Failure:
        current = [self.samples.get(pid)] if pid else list(self.samples.values())
        sample = ", ".join(filter(None, current)) or None
        if kind == "memory" and self.growth:
            message += f"\n{self.growth}"
        return Failure(kind=kind, message=message, sample=sample)


class Watchdog:
    def __init__(self, limits: Limits, launcher: int, stacks: Path) -> None:
        self.limits = limits
        self.launcher = launcher
        self.stacks = stacks
        self.tasks: dict[int, Watched] = {}
        self._next_memory_check = 0.0

    def check(self) -> Iterator[tuple[Watched, Failure]]:
        """The tasks that have to be stopped now."""
        running = system.all_processes()
        for watched in list(self.tasks.values()):
            family = system.family(watched.pid or self.launcher, running)
            family = family if watched.pid else family[:1]
            counts = (system.open_file_count(process.pid) for process in family)
            watched.peak_open_files = max(watched.peak_open_files, *counts, 0)
            if reason := self._overrun(watched, family):
                yield (
                    watched,
                    watched.failure(f"{reason}\n{_stacks(family, self.stacks)}", "halted"),
                )
        if self.tasks and (used := self._memory(running)) > self.limits["memory"]:
            youngest = self.tasks[max(self.tasks)]
            message = (
                f"the worker uses {used / 2**20:,.0f} MiB, over `limits.memory` "
                f"({self.limits['memory'] / 2**20:,.0f} MiB). Raise that limit, or free what the "
                "model or the loader holds."
            )
            yield youngest, youngest.failure(message, "memory")

    def _overrun(self, watched: Watched, family: list[Process]) -> str | None:
        now, cpu = time.monotonic(), sum(process.cpu_seconds for process in family)
        stall, stage = self.limits["stall_timeout"], self.limits["stage_timeout"]
        if abs(cpu - watched.cpu_seconds) > max(stall * _BUSY_SHARE, 0.03):
            watched.last_sign_of_life, watched.cpu_seconds = now, cpu
        if now - watched.last_sign_of_life > stall:
            return (
                f"it hangs: no progress and no CPU time for {stall:g} s (`limits.stall_timeout`)."
            )
        if now - watched.started > stage:
            return f"it ran past {stage:g} s. If it needs longer, raise `limits.stage_timeout`."
        return None

    def _memory(self, running: list[Process]) -> int:
        """The whole worker's, with shared pages counted once. That costs time, so it is rare."""
        everyone = system.family(os.getpid(), running)
        at_most = sum(process.resident_bytes for process in everyone)
        if at_most <= self.limits["memory"] and time.monotonic() < self._next_memory_check:
            return 0
        self._next_memory_check = time.monotonic() + _MEMORY_EVERY_SECONDS
        used = sum(system.memory_field(it.pid, "smaps_rollup", "Pss") for it in everyone)
        for watched in self.tasks.values():
            watched.peak_memory = max(watched.peak_memory, used)
        return used

    def explain_death(self, watched: Watched, status: int, pid: int | None) -> Failure:
        was_killed = os.waitstatus_to_exitcode(status) == -signal.SIGKILL
        if was_killed and system.out_of_memory_kills() > watched.out_of_memory_kills:
            message = (
                "the kernel killed the process: out of memory. Raise `limits.memory` "
                f"({self.limits['memory'] / 2**20:,.0f} MiB), or use a machine with more."
            )
            return watched.failure(message, "memory", pid=pid)
        stack = _saved_stack(self.stacks / str(pid or self.launcher))
        message = system.how_it_ended(status)
        if os.waitstatus_to_exitcode(status) == CUDA_CALLED_STATUS:
            message = f"this code calls a CUDA library. {HOW_TO_GET_CUDA}"
            stack = stack.partition("/toolchain/worker/")[0].rpartition("\n")[0]
        elif "kernels.py" in stack:
            message += "\nIf oneDNN crashes on this host, set `toolchain.onednn: false`."
        kind: FailureKind = "crashed" if system.is_crash(status) else "halted"
        return watched.failure(f"{message}\n{stack}".strip(), kind, pid)


def _stacks(family: list[Process], folder: Path) -> str:
    """faulthandler answers the signal from C, so a held GIL does not stop it."""
    ours = [process for process in family if (folder / str(process.pid)).exists()]
    system.send_signal(ours, signal.SIGUSR1)
    time.sleep(0.3)
    return "\n".join(_saved_stack(folder / str(process.pid)) for process in reversed(ours))


def _saved_stack(file: Path) -> str:
    text = file.read_text(errors="replace") if file.exists() else ""
    return text.partition("\nExtension modules:")[0].strip()
