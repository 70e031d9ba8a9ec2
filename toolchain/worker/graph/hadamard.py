"""An orthogonal matrix that spreads each channel evenly over all, with the same bits on any CPU.

It is the Kronecker product of two small ones, after fixed changes of sign. Nothing is factorized,
and nothing is drawn from a library's generator.
"""

import hashlib
from functools import cache

import mpmath
import torch

_ROWS_AT_A_TIME = 256  # so that each pass stays in the CPU's cache


def rotated(rows: torch.Tensor) -> torch.Tensor:
    """Along the last axis."""
    signs, outer, inner = _factors(rows.shape[-1])
    flat = rows.reshape(-1, len(signs))
    result = torch.empty(flat.shape)
    for part, into in zip(flat.split(_ROWS_AT_A_TIME), result.split(_ROWS_AT_A_TIME), strict=True):
        mixed = (part * signs).reshape(-1, len(inner)) @ inner
        mixed = mixed.view(len(part), len(outer), -1).mT.reshape(-1, len(outer)) @ outer
        into.copy_(mixed.view(len(part), -1))
    return result.view(rows.shape)


@cache
def _factors(width: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    inner = 1
    while width % (2 * inner) == 0 and (2 * inner) ** 2 <= 2 * width:
        inner *= 2
    bits = hashlib.shake_128(b"rotation").digest(width)
    signs = torch.tensor([1.0 if it & 1 else -1.0 for it in bits])
    return signs, _orthogonal(width // inner), _orthogonal(inner)


def _orthogonal(size: int) -> torch.Tensor:
    """Hadamard's matrix for each factor of two, and Hartley's for the rest."""
    odd = size // (size & -size)
    turns = [mpmath.mpf(2 * it) / odd for it in range(odd)]
    waves = torch.tensor(
        [float((mpmath.cospi(it) + mpmath.sinpi(it)) / mpmath.sqrt(size)) for it in turns]
    )
    matrix = waves[torch.outer(torch.arange(odd), torch.arange(odd)) % odd]
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix
