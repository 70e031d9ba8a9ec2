"""Starting, measuring and ending the worker's processes."""

import ctypes
import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_GONE = (FileNotFoundError, ProcessLookupError, PermissionError)


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def release_memory() -> None:
    """Hand back what is garbage, so that no fork keeps it alive."""
    gc.collect()
    trim_heap()


def trim_heap() -> None:
    ctypes.CDLL(None).malloc_trim(0)


class _HeapFigures(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [
        ("before", ctypes.c_size_t * 8),
        ("free", ctypes.c_size_t),
        ("top", ctypes.c_size_t),
    ]


def free_heap_bytes() -> int:
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = _HeapFigures
    return int(mallinfo2().free)


def fork(work: Callable[[], None]) -> int:
    """Run `work` in a child that cannot outlive this process."""
    if child := os.fork():
        return child
    status = 1
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(status)


def exited_children() -> Iterator[tuple[int, int]]:
    with suppress(ChildProcessError):
        while (exited := os.waitpid(-1, os.WNOHANG))[0]:
            yield exited


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    cpu_seconds: float
    resident_bytes: int


def all_processes() -> list[Process]:
    found, ticks, page = [], os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(*_GONE):
            fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            seconds = sum(map(int, fields[11:15])) / ticks
            found.append(Process(int(folder.name), int(fields[1]), seconds, int(fields[21]) * page))
    return found


def family(pid: int, processes: list[Process]) -> list[Process]:
    members = [process for process in processes if process.pid == pid]
    for member in members:
        members += [process for process in processes if process.parent == member.pid]
    return members


def send_signal(processes: list[Process], number: int) -> None:
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)


def open_file_count(pid: int) -> int:
    with suppress(*_GONE):
        return sum(1 for _ in Path(f"/proc/{pid}/fd").iterdir())
    return 0


def memory_field(pid: int, file: str, field: str) -> int:
    """In bytes, from a /proc file of `Name: 12 kB` lines."""
    with suppress(*_GONE):
        for line in Path(f"/proc/{pid}/{file}").read_bytes().splitlines():
            if line.startswith(f"{field}:".encode()):
                return int(line.split()[1]) * 1024
    return 0


def out_of_memory_kills() -> int:
    """The kernel's count, since a SIGKILL alone does not say who sent it."""
    counts = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return int(counts.get("oom_kill", 0))


def is_crash(status: int) -> bool:
    """As opposed to being ended from outside."""
    crashes = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
    return -os.waitstatus_to_exitcode(status) in crashes


def how_it_ended(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"the process exited early with status {code}"
    return f"the process was killed by {signal.Signals(-code).name} ({signal.strsignal(-code)})"
