"""The scales for one region's channels that leave the least error.

A channel's error grows with its scale and with its tensor's range. Evening out one tensor can make
the next uneven, and coarsens the weights that undo it, so a few compromises are compared.
"""

from collections.abc import Iterator, Mapping
from itertools import product

import torch
from torch.fx import GraphModule

from toolchain.worker.passes.accuracy.errors import Errors
from toolchain.worker.passes.accuracy.regions import Region, columns_of

WHOLE, _LEAST = 255, 4
_STRENGTHS = (1, 0.75, 0.5, 0.25)
_REGARDS = (1, 0.5, 0.25, 0.1)  # for the tensors other than the worst
# Every channel reaches as far below zero as its gate is open, which can take half of the range.
_WEIGHTS_OF_THE_LOW_END = (1, 2.5, 6)
_LEFT_AT_MOST = 0.7  # of the error
_ROOM = 2  # over a hardsigmoid's peak in each channel, since it cuts off what goes further
_TINY = 1e-30


class Evening:
    """`peaks` has two rows for each tensor: how far each channel goes above zero, and below."""

    def __init__(
        self, module: GraphModule, region: Region, peaks: Mapping[str, torch.Tensor], errors: Errors
    ) -> None:
        self._is_gated, self._channels = bool(region.gated), peaks[region.start.name].shape[1]
        self._tensors: list[tuple[torch.Tensor, torch.Tensor]] = []  # peaks and errors, by channel
        self._least, self._has_a_hard_gate = torch.tensor(float(_LEAST)), bool(region.hard_sigmoid)
        if gate := region.hard_sigmoid:
            self._least = (_ROOM * WHOLE * peaks[gate.name][0]).ceil().clamp(_LEAST, WHOLE)
        self._of_the_gate = torch.zeros_like(self._least)  # errors in a range that is fixed
        for node in region.axes:
            name = (region.layer if node is region.start else node).name
            ends = peaks[node.name] / peaks[node.name].amax(1).sum().clamp(min=_TINY)
            each, count = torch.tensor(errors["channels"].get(name, [])), ends.shape[1]
            if len(each) != count:
                each = torch.full((count,), errors["tensors"].get(name, 0) / count)
            if gate and node in (region.start, gate):
                self._of_the_gate += each
            else:
                self._tensors.append((ends, each))
        self._readers = [
            (
                columns_of(module, it).abs().amax(-1),
                _relative(peaks[it.args[0].name].amax(0)).square(),
                errors["weights"].get(it.name, 0.0),
            )
            for it in region.readers
        ]

    def best(self, least_gain: float, most_left: float) -> list[int] | None:
        """In 255ths, which eight bits hold exactly."""
        before = self._error(torch.ones(self._channels))
        after, steps = min(
            ((self._error(it / WHOLE), it) for it in self._candidates()), key=lambda it: it[0]
        )
        is_worth_it = after < min(before - least_gain, before * _LEFT_AT_MOST, most_left)
        return steps.int().tolist() if is_worth_it else None

    def _candidates(self) -> Iterator[torch.Tensor]:
        if self._has_a_hard_gate:
            yield from (((self._least / WHOLE).pow(it) * WHOLE).round() for it in _STRENGTHS)
        if not self._tensors:
            return
        worst = max(range(len(self._tensors)), key=lambda it: float(self._tensors[it][1].sum()))
        for weight in _WEIGHTS_OF_THE_LOW_END if self._is_gated else (1,):
            sizes = [_relative(high.maximum(weight * low)) for (high, low), _ in self._tensors]
            every = torch.stack(sizes).amax(0)
            for regard, strength in product(_REGARDS, _STRENGTHS):
                scales = sizes[worst].maximum(every * regard).pow(strength)
                yield (scales * WHOLE).round().clamp(min=self._least)

    def _error(self, scales: torch.Tensor) -> float:
        total = float((self._of_the_gate * scales.square()).sum()) + sum(
            float((ends / scales).amax(1).sum().square() * (each * scales.square()).sum())
            for ends, each in self._tensors
        )
        for columns, energy, error in self._readers:
            scaled = columns * scales.view(len(columns), 1, -1)
            steps = (scaled.amax(-1) / columns.amax(-1).clamp(min=_TINY)).square().mean(1)
            inputs = (energy / scales.square()).view(len(columns), -1).sum(1)
            total += error * float((steps * inputs).sum() / energy.sum().clamp(min=_TINY))
        return total


def _relative(sizes: torch.Tensor) -> torch.Tensor:
    return sizes / sizes.max().clamp(min=_TINY)
