"""Changes a signal's rate with a Kaiser-windowed sinc filter, to the same bits on every CPU.

It uses only arithmetic that IEEE 754 fixes, in a fixed order. The last bit of BLAS, of an FFT and
even of the C library's sine depends on the CPU.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Together these keep 85% of the lower rate's band, and damp all beyond that band by 90 dB.
_ZERO_CROSSINGS = 40
_CUTOFF = 0.925
_KAISER_BETA = 9.5
_SERIES_TERMS = 24
_PRODUCTS_AT_ONCE = 1 << 17


def resample(signal: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    if rate == new_rate:
        return signal
    common = math.gcd(rate, new_rate)
    up, down = new_rate // common, rate // common
    band = _CUTOFF * min(1.0, up / down)
    reach = math.ceil(_ZERO_CROSSINGS / band)
    offsets = np.arange(-reach, reach + 1)
    around = sliding_window_view(np.pad(signal, reach), len(offsets))
    result = np.empty(-(-len(signal) * up // down))
    step = max(1, _PRODUCTS_AT_ONCE // len(offsets))
    # Outputs that are `up` apart fall equally far between two inputs, so they share their weights.
    for phase in range(min(up, len(result))):
        first, remainder = divmod(phase * down, up)
        weights = band * _windowed_sinc(band * (offsets - remainder / up))
        inputs, outputs = around[first::down], result[phase::up]
        for at in range(0, len(outputs), step):
            products = np.multiply(inputs[at : at + step], weights, order="C")
            outputs[at : at + step] = products.sum(axis=1)
    return result


def _windowed_sinc(x: np.ndarray) -> np.ndarray:
    inside = 1 - np.square(x / _ZERO_CROSSINGS)
    window = _kaiser(inside) / _kaiser(1.0)
    return np.where(inside > 0, _sinc(x) * window, 0.0)


def _kaiser(inside: np.ndarray | float) -> np.ndarray | float:
    """The Bessel function I0 of beta * sqrt(inside), by its power series."""
    argument = inside * (_KAISER_BETA * _KAISER_BETA / 4)
    total: np.ndarray | float = 1.0
    for term in range(_SERIES_TERMS, 0, -1):
        total = 1 + total * argument / (term * term)
    return total


def _sinc(x: np.ndarray) -> np.ndarray:
    """sin(pi x) / (pi x), by the sine's power series around the nearest whole number."""
    whole = np.rint(x)
    square = np.square(math.pi * (x - whole))
    total = np.ones_like(x)
    for power in range(_SERIES_TERMS, 0, -2):
        total = 1 - total * square / (power * (power + 1))
    share = np.divide(x - whole, x, out=np.ones_like(x), where=x != 0)
    return (1 - 2 * (whole % 2)) * total * share
