"""How far a figure could move on other samples of the same kind: its 95% interval."""

import math
import random
from collections.abc import Callable, Iterable

import numpy

_Z = 1.96
_RESAMPLINGS = 1000


def of_a_share(hits: float, count: float) -> list[float]:
    """Wilson's, in percent. Unlike resampling, it has a width where every sample is right."""
    middle = (hits + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return _rounded(100 * (middle - reach), 100 * (middle + reach))


def of_a_drop_in_a_share(lost: int, gained: int, count: int) -> list[float]:
    """Bonett and Price's for paired samples, in points."""
    one, other = (lost + 1) / (count + 2), (gained + 1) / (count + 2)
    reach = _Z * math.sqrt((one + other - (one - other) ** 2) / (count + 2))
    return _rounded(100 * max(-1, one - other - reach), 100 * min(1, one - other + reach))


def by_resampling(figure: Callable[[numpy.ndarray], float], count: int) -> list[float] | None:
    """`figure` takes the numbers of some samples. None for a single sample."""
    return of_figures(map(figure, resamplings(count))) if count > 1 else None


def resamplings(count: int) -> numpy.ndarray:
    """Each row has the numbers of as many samples, of which some repeat."""
    drawn = numpy.array(random.Random(0).choices(range(count), k=_RESAMPLINGS * count))
    return drawn.reshape(-1, count)


def of_figures(each: Iterable[float]) -> list[float] | None:
    figures = [it for it in each if math.isfinite(it)]
    return _rounded(*numpy.quantile(figures, [0.025, 0.975])) if figures else None


def _rounded(low: float, high: float) -> list[float]:
    return [round(float(low), 4) + 0.0, round(float(high), 4) + 0.0]
