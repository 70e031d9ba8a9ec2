"""Spreading samples over processes, with the results in the order of the samples."""

import json
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

from toolchain.worker.process import system
from toolchain.worker.process.diagnosis import HelperFailed, describe
from toolchain.worker.process.json_lines import write_line
from toolchain.worker.process.messages import Reporter, dump_stacks_on_request

Item = TypeVar("Item")
Work = Callable[[Sequence[Item]], Iterator[Any]]


class HelperDied(Exception):
    def __init__(self, pid: int, status: int) -> None:
        super().__init__(system.how_it_ended(status))
        self.pid, self.status = pid, status


def fan_out(
    work: Work[Item], items: Sequence[Item], count: int, reporter: Reporter
) -> Iterator[Any]:
    """Each of `count` forks calls `work` on its share, and yields one JSON value an item.

    Nothing is pickled: a fork inherits the graph, and builds its own dataset inside `work`.
    """
    count = max(1, min(count, len(items)))
    system.release_memory()
    with ExitStack() as cleanup:
        helpers = []
        for first in range(count):
            read_end, write_end = os.pipe()
            pid = system.fork(partial(_help, work, items[first::count], write_end, reporter))
            os.close(write_end)
            helpers.append((pid, cleanup.enter_context(os.fdopen(read_end, "rb"))))
            cleanup.callback(_dismiss, pid)
        for position in range(len(items)):
            pid, pipe = helpers[position % count]
            if not (line := pipe.readline()).endswith(b"\n"):
                raise HelperDied(pid, _status(pid))
            reply = json.loads(line)
            if "failure" in reply:
                raise HelperFailed(reply["failure"])
            yield reply["value"]
        for _, pipe in helpers:
            if last_words := pipe.readline():
                raise HelperFailed(json.loads(last_words)["failure"])


def _help(work: Work[Item], items: Sequence[Item], pipe: int, reporter: Reporter) -> None:
    dump_stacks_on_request()
    try:
        for value in work(items):
            write_line(pipe, {"value": value})
    except BaseException as error:
        write_line(pipe, {"failure": describe(error, reporter.current_sample)})


def _status(pid: int) -> int:
    """As `waitpid` gives it, but the pid stays reserved until `_dismiss`."""
    ending = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert ending
    return ending.si_status << 8 if ending.si_code == os.CLD_EXITED else ending.si_status


def _dismiss(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
