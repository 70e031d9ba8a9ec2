"""Which values of a tensor are rare events, going by its least and its most on each sample."""

import math
from collections.abc import Sequence
from typing import NamedTuple

CONFIDENT = 0.75  # a probability that an app acts on, with room for rounding
_RARE_SHARE = 0.2
_WIDTHS_BEYOND = 2  # of the usual range; for one normal value that is 4 standard deviations
_SHARE_OF_THE_GREATEST = 0.25  # so that a speck is no event where the usual range has no width
_LEAST_PROBABILITY = 0.25


class Usual(NamedTuple):
    """Most samples stay between `low` and `high`. A value past `under` or `over` is an event."""

    under: float
    low: float
    high: float
    over: float

    def excess(self, least: float, most: float) -> float:
        """Above 1 for a sample that holds an event."""
        sides = ((most, self.high, self.over), (least, self.low, self.under))
        return max((it - edge) / (bar - edge) if bar != edge else 0 for it, edge, bar in sides)


def usual_of(ends: Sequence[Sequence[float]], *, are_probabilities: bool = False) -> Usual | None:
    """None where no sample has finite values."""
    if not (finite := [it for it in ends if all(map(math.isfinite, it))]):
        return None
    lows, highs = sorted(it[0] for it in finite), sorted((it[1] for it in finite), reverse=True)
    rare = int(len(finite) * _RARE_SHARE)
    low, high = lows[rare], highs[rare]
    margin = _WIDTHS_BEYOND * (high - low)
    under = low - max(margin, _SHARE_OF_THE_GREATEST * (low - lows[0]))
    over = high + max(margin, _SHARE_OF_THE_GREATEST * (highs[0] - high))
    if are_probabilities:
        over = max(over, _LEAST_PROBABILITY)
        over = min(over, CONFIDENT) if high < 0.5 else over
    return Usual(under, low, high, over)
