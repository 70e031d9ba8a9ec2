"""Spreading samples over processes, with the results in the order of the samples."""

import json
import os
import signal
from base64 import b64decode, b64encode
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

import numpy
import torch

from toolchain.worker.process import system
from toolchain.worker.process.context import Context
from toolchain.worker.process.diagnosis import HelperDied, HelperFailed, describe
from toolchain.worker.process.json_lines import write_line
from toolchain.worker.process.messages import dump_stacks_on_request

_TENSOR = "\0tensor"

Item = TypeVar("Item")
Value = TypeVar("Value")
Work = Callable[[Sequence[Item]], Iterator[Value]]


def fan_out(
    work: Work[Item, Value], items: Sequence[Item], context: Context
) -> Generator[Value, None, None]:
    """Each of the context's processes calls `work` on its share, and yields one JSON value an item.

    Nothing is pickled: a fork inherits the graph, and builds its own dataset inside `work`.
    A value may hold tensors, which pass as bytes, since floats are slow to write and read as text.
    """
    count = max(1, min(context.processes, len(items)))
    system.release_memory()
    with ExitStack() as cleanup:
        helpers = []
        for first in range(count):
            read_end, write_end = os.pipe()
            pid = system.fork(partial(_help, work, items[first::count], write_end, context))
            os.close(write_end)
            helpers.append((pid, cleanup.enter_context(os.fdopen(read_end, "rb"))))
            cleanup.callback(_dismiss, pid)
        for position in range(len(items)):
            pid, pipe = helpers[position % count]
            if not (line := pipe.readline()).endswith(b"\n"):
                raise HelperDied(pid, _status(pid))
            reply = json.loads(line, object_hook=_unpacked)
            if "failure" in reply:
                raise HelperFailed(reply["failure"])
            context.messenger.progress(position + 1, len(items))
            yield reply["value"]
        for _, pipe in helpers:
            if last_words := pipe.readline():
                raise HelperFailed(json.loads(last_words)["failure"])


def _help(work: Work[Item, Value], items: Sequence[Item], pipe: int, context: Context) -> None:
    dump_stacks_on_request(context.work.stacks)
    try:
        for value in work(items):
            write_line(pipe, {"value": value}, _packed)
    except BaseException as error:
        failure = describe(error, context.messenger.current_sample, context.work)
        write_line(pipe, {"failure": failure})


def _packed(tensor: torch.Tensor) -> dict[str, Any]:
    array = tensor.numpy()
    return {_TENSOR: [b64encode(array.tobytes()).decode(), array.dtype.str, array.shape]}


def _unpacked(fields: dict[str, Any]) -> Any:
    if _TENSOR not in fields:
        return fields
    content, dtype, shape = fields[_TENSOR]
    return torch.tensor(numpy.frombuffer(b64decode(content), dtype).reshape(shape))


def _status(pid: int) -> int:
    """As `waitpid` gives it, but the pid stays reserved until `_dismiss`."""
    ending = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert ending
    return ending.si_status << 8 if ending.si_code == os.CLD_EXITED else ending.si_status


def _dismiss(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
