"""A KV cache that the app holds, and hands to each call as ExecuTorch's QNN runner does.

A driver gives a step `(tokens, position)`, with -1 after the last token, and gets their scores.
The method itself takes the tokens, one or two masks, the positions, every layer's keys, every
layer's values, and all that an encoder has returned. It gives the scores, and the new keys and
values. runner/decoder.h does the same in C++.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from toolchain.worker.core.calls import Call, plain
from toolchain.worker.core.errors import RecipeMismatch

NO_TOKEN = -1
MASKS = ("mask", "window_mask")
HIDDEN = -65535.0  # in a mask of floats


class Slot(NamedTuple):
    """One input of a method."""

    dtype: torch.dtype
    shape: tuple[int, ...]


class CacheForm(NamedTuple):
    steps: Mapping[str, Mapping[str, Slot]]  # each one's inputs, by name
    window: int | None

    def empty(self) -> "AppCache":
        return AppCache({name: [*it.values()] for name, it in self.steps.items()}, self.window)


class AppCache:
    """It only copies bytes, so the tensors may be of any type."""

    def __init__(self, steps: Mapping[str, Sequence[Slot]], window: int | None) -> None:
        self._steps, self._window = steps, window
        self.reset()

    def reset(self) -> None:
        self._past: list[torch.Tensor] = []  # with room for the whole context
        self._source: list[torch.Tensor] = []

    def whole(self, call: Call) -> Call:
        """The call as the method takes it."""
        if not (slots := self._steps.get(call.method)):
            return call
        (tokens, position), (rows, context) = call.inputs, slots[1].shape[2:]
        if not 0 <= (start := int(position)) <= context - rows:
            raise RecipeMismatch(
                f"a text is longer than the context of {context} tokens. Cut it, or raise "
                "`model.args.context`."
            )
        masks = 1 if len(slots[2].shape) == 2 else 2
        growing = [it for it in slots[masks + 2 :] if len(it.shape) == 4]
        axes = _axes(len(growing))
        self._past = self._past or [
            torch.zeros(*it.shape[:axis], context, *it.shape[axis + 1 :], dtype=it.dtype)
            for it, axis in zip(growing, axes, strict=True)
        ]
        self._source = self._source or [
            torch.zeros(it.shape, dtype=it.dtype) for it in slots[masks + 2 + len(growing) :]
        ]
        windows = [context, self._window or context]
        inputs = (
            tokens.where(tokens != NO_TOKEN, tokens[0, _count(call) - 1]).to(slots[0].dtype),
            *(_mask(slots[1 + n], start, windows[n]) for n in range(masks)),
            torch.arange(start, start + rows, dtype=torch.int32)[None],
            *(
                plain(it.narrow(axis, 0, context - rows))
                for it, axis in zip(self._past, axes, strict=True)
            ),
            *self._source,
        )
        return Call(call.method, inputs)

    def keep(self, call: Call, outputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Takes all that the method gave, and returns what the driver gets."""
        if call.method not in self._steps:
            self._source = list(map(plain, outputs))
            return []
        (scores, *new), start, count = outputs, int(call.inputs[1]), _count(call)
        for past, tensor, axis in zip(self._past, new, _axes(len(new)), strict=True):
            past.narrow(axis, start, count).copy_(tensor.narrow(axis, 0, count))
        return [scores[:, :count]]


def _count(call: Call) -> int:
    return int((call.inputs[0] != NO_TOKEN).sum())


def _axes(tensors: int) -> list[int]:
    """Along which the tokens lie, for the keys and then for the values."""
    return [3] * (tensors // 2) + [2] * (tensors // 2)


def _mask(slot: Slot, start: int, window: int) -> torch.Tensor:
    """Its last columns stand for the call's own tokens."""
    rows, context = slot.shape[2:]
    own, past = torch.arange(start, start + rows), torch.arange(context - rows)
    ages = own[:, None] - torch.cat([past.where(past < start, context), own])
    is_seen = ((ages >= 0) & (ages < window))[None, None]
    if slot.dtype.is_floating_point:
        return torch.where(is_seen, 0.0, HIDDEN)
    return (is_seen * torch.iinfo(slot.dtype).max).to(slot.dtype)
