"""What each of many ranges would do to the answers, from one backward pass.

A tensor's gradient is summed over the values of each size. That gives the effect of cutting off at
any size, and of rounding at any step, where a squared error of the values cannot tell a peak that
decides the answer from one that does not.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch.fx import Node

from toolchain.worker.core.calls import Call
from toolchain.worker.graph.gradients import DifferentiableInterpreter
from toolchain.worker.graph.program import Methods
from toolchain.worker.passes.accuracy.errors import NARROW, Weighed, slopes_along_a_probe

Range = tuple[float, float]

# A value's bin is its sign, its exponent and three bits of its mantissa, which takes no logarithm.
_DROPPED_BITS, _PER_OCTAVE, _PER_SIGN = 20, 8, 2**11
_ONE = 127 * _PER_OCTAVE
_BINS, _CUTS = 16 * _PER_OCTAVE + 1, 4 * _PER_OCTAVE
_KEPT = slice(_ONE + 1 - _BINS, _ONE + 1)
_EDGES = (torch.arange(_PER_SIGN).int() << _DROPPED_BITS).view(torch.float32).double()
_MIDDLES = ((_EDGES + _EDGES.roll(-1)) / 2)[_KEPT].clamp(max=1)
# Both are shares of a range's larger end. A span reaches from one end to the other.
CUTS, SPANS = _EDGES[_ONE - _CUTS : _ONE], _EDGES[_ONE - _CUTS : _ONE + _PER_OCTAVE + 1]
_STEPS = SPANS / (NARROW - 1)
_CUT_OFF = (_MIDDLES[:, None] - CUTS).clamp(min=0)
_ROUNDED = torch.minimum(_MIDDLES[:, None].square(), _STEPS.square() / 12)
_VANISHED = _MIDDLES[:, None] * (_MIDDLES[:, None] < _STEPS / 2)


class RangeErrors(NamedTuple):
    """Each has a row for each range. Of its two ends, the upper comes first."""

    cutting: torch.Tensor  # for each end and each of CUTS
    rounding: torch.Tensor  # for each of SPANS
    # The same as squared errors of the values themselves.
    plain_cutting: torch.Tensor
    plain_rounding: torch.Tensor


class RangeProber:
    def __init__(
        self,
        calibrated: Methods,
        onednn: bool,
        weighed: Weighed,
        numbers: Mapping[Node, int],
        ranges: Sequence[Range],
    ) -> None:
        """`numbers` tells which of the ranges a call of an observer has."""
        self._weighed, self._numbers, self._ranges = weighed, numbers, ranges
        self._graphs = {
            name: DifferentiableInterpreter(it.module, onednn, self._watch)
            for name, it in calibrated.items()
        }

    def errors(self, calls: Sequence[Call], seed: int) -> RangeErrors:
        generator = torch.Generator().manual_seed(seed)
        each = [self._of(call, generator) for call in calls]
        return RangeErrors(*(torch.stack(it).mean(0) for it in zip(*each, strict=True)))

    def _of(self, call: Call, generator: torch.Generator) -> RangeErrors:
        self._sums = torch.zeros(3, len(self._ranges), 2, _BINS, dtype=torch.float64)
        self._shifts: list[torch.Tensor] = []
        results = self._graphs[call.method].with_gradients(call.inputs)
        slopes_along_a_probe(self._weighed(call, results), self._shifts, generator)
        counts, slopes, squares = self._sums.nan_to_num(0, 0, 0)
        # Values that are rounded to zero all move one way, so their effects add up.
        vanished = _times(slopes[:, 0] - slopes[:, 1], _VANISHED).square()
        return RangeErrors(
            cutting=_times(slopes, _CUT_OFF).square(),
            rounding=_times(squares.sum(1), _ROUNDED) + vanished,
            plain_cutting=_times(counts, _CUT_OFF.square()),
            plain_rounding=_times(counts.sum(1), _ROUNDED),
        )

    def _watch(self, node: Node, values: torch.Tensor) -> torch.Tensor | None:
        if (number := self._numbers.get(node)) is None or not values.numel():
            return None
        (low, high), order = self._ranges[number], values.dim_order()
        shares = values.detach().permute(order).clamp(low, high).flatten().div_(max(high, -low))
        bins = shares.float().view(torch.int32).bitwise_right_shift_(_DROPPED_BITS).short()
        self._add(0, number, bins.bitwise_and_(2 * _PER_SIGN - 1), None)
        self._shifts.append(shift := torch.zeros((), requires_grad=True))
        (shifted := values + shift).register_hook(partial(self._add_slopes, number, bins, order))
        return shifted

    def _add_slopes(
        self, number: int, bins: torch.Tensor, order: Sequence[int], gradient: torch.Tensor | None
    ) -> None:
        if gradient is not None:
            low, high = self._ranges[number]
            slopes = gradient.permute(order).flatten() * max(high, -low)
            self._add(1, number, bins, slopes)
            self._add(2, number, bins, slopes.square())

    def _add(self, row: int, number: int, bins: torch.Tensor, weights: torch.Tensor | None) -> None:
        self._sums[row, number] += bins.bincount(weights, 2 * _PER_SIGN).view(2, -1)[:, _KEPT]


def _times(sums: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    """Without a matrix product, whose last bits would depend on the CPU."""
    return (sums[..., None] * table).sum(-2)
