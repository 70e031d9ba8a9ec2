"""A file that runs elsewhere: the calls that it is sent, and the answers that come back.

runner/runner.cpp reads the one and writes the other. Every number is a little-endian int64, and
text or a tensor's content is its length and then its bytes.

    calls:    FORMAT, any records, END
    a record: RESET, or CALL or JUDGED_CALL with the method, the number of inputs, and each input
    an input: its dtype, rank, sizes and content, or AS_BEFORE if that method had it last time
    answers:  for each judged call, the number of outputs, and each output
    an output: its dtype, rank, sizes, strides and content

The format says whether the app holds the KV cache. The calls and answers are then the driver's, as
in `core.app_cache`, so the device reads the cache that it has written itself.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import BinaryIO

import torch
from executorch.exir.schema import ScalarType
from executorch.exir.tensor import get_scalar_type, scalar_type_enum

from toolchain.worker.core.calls import Inputs, Run, plain
from toolchain.worker.core.errors import InputError

_PLAIN, _WITH_AN_APP_CACHE = 1, 2
_AS_BEFORE = -1
_END, _RESET, _CALL, _JUDGED_CALL = range(4)


def write_calls(
    runs: Iterable[Run], keeps_state: bool, stream: BinaryIO, *, app_holds_the_cache: bool = False
) -> None:
    def write(*numbers: int, content: bytes | None = None) -> None:
        sized = numbers if content is None else (*numbers, len(content))
        stream.write(struct.pack(f"<{len(sized)}q", *sized) + (content or b""))

    last: dict[str, Inputs] = {}
    write(_WITH_AN_APP_CACHE if app_holds_the_cache else _PLAIN)
    for run in runs:
        if keeps_state or app_holds_the_cache:
            write(_RESET)
        for position, call in enumerate(run.calls):
            write(_JUDGED_CALL if position >= run.lead else _CALL, content=call.method.encode())
            write(len(call.inputs))
            before = last.get(call.method, (None,) * len(call.inputs))
            for tensor, earlier in zip(call.inputs, before, strict=True):
                if tensor is earlier:
                    write(_AS_BEFORE)
                    continue
                content = plain(tensor).reshape(-1).view(torch.uint8).numpy().tobytes()
                write(scalar_type_enum(tensor.dtype), tensor.dim(), *tensor.shape, content=content)
            last[call.method] = call.inputs
    write(_END)


def read_answers(runs: Sequence[Run], stream: BinaryIO) -> list[list[torch.Tensor]]:
    """To the judged calls of these runs."""
    judged = [call for run in runs for call in run.calls[run.lead :]]
    return [[_read_output(stream) for _ in range(*_numbers(stream, 1))] for _ in judged]


def _read_output(stream: BinaryIO) -> torch.Tensor:
    number, rank = _numbers(stream, 2)
    sizes, strides = _numbers(stream, rank), _numbers(stream, rank)
    dtype = get_scalar_type(ScalarType(number))
    if not (content := _bytes(stream, *_numbers(stream, 1))):
        return torch.empty(sizes, dtype=dtype)
    return plain(torch.frombuffer(bytearray(content), dtype=dtype).as_strided(sizes, strides))


def _numbers(stream: BinaryIO, count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}q", _bytes(stream, 8 * count))


def _bytes(stream: BinaryIO, count: int) -> bytes:
    if len(content := stream.read(count)) != count:
        raise InputError("the device's answers are cut off. Run the file on it again.")
    return content
