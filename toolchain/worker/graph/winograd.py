"""A 3x3 convolution in a quarter of the multiplications, by Winograd's F(4x4, 3x3).

Each step is a matrix product, so it has the same bits on every CPU.
"""

from functools import lru_cache
from typing import NamedTuple

import torch

_OF_A_TILE = [
    [4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
]  # fmt: skip
_OF_A_KERNEL = [
    [1 / 4, 0, 0], [-1 / 6, -1 / 6, -1 / 6], [-1 / 6, 1 / 6, -1 / 6],
    [1 / 24, 1 / 12, 1 / 6], [1 / 24, -1 / 12, 1 / 6], [0, 0, 1],
]  # fmt: skip
_BACK = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
_TILE, _KERNEL, _RESULT = (
    torch.kron(it, it).float()
    for rows in (_OF_A_TILE, _OF_A_KERNEL, _BACK)
    for it in [torch.tensor(rows, dtype=torch.float64)]
)


class Tiling(NamedTuple):
    reads: torch.Tensor  # the pixel at each place of each tile; the one past the last is a zero
    places: torch.Tensor  # where each pixel of the result lies among the tiles' results

    @property
    def tiles(self) -> int:
        return self.reads.shape[1]


@lru_cache(maxsize=32)
def tiling(size: tuple[int, ...], padding: tuple[int, ...], dilation: tuple[int, ...]) -> Tiling:
    (rows, row_places), (columns, column_places) = map(_along, size, padding, dilation)
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    reads = (rows * size[1] + columns).where((rows >= 0) & (columns >= 0), size[0] * size[1])
    (step, tile), (other_step, other_tile) = row_places[:, :, None], column_places[:, None, :]
    places = ((step * 4 + other_step) * rows.shape[2] + tile) * columns.shape[3] + other_tile
    return Tiling(reads.reshape(36, -1), places)


def _along(size: int, padding: int, dilation: int) -> tuple[torch.Tensor, torch.Tensor]:
    """What each tile reads, with -1 in the padding, and each result's step and tile."""
    results = range(size + 2 * padding - 2 * dilation)
    tiles = {first: n for n, first in enumerate(it for it in results if it // dilation % 4 == 0)}
    reads = torch.tensor([*tiles]) + torch.arange(6)[:, None] * dilation - padding
    steps = [it // dilation % 4 for it in results]
    places = [steps, [tiles[it - steps[it] * dilation] for it in results]]
    return reads.where((reads >= 0) & (reads < size), -1), torch.tensor(places)


def transformed(weight: torch.Tensor) -> torch.Tensor:
    return (_KERNEL @ weight.reshape(-1, 9).T).view(36, *weight.shape[:2]).mT


def convolved(image: torch.Tensor, kernel: torch.Tensor, tiled: Tiling) -> torch.Tensor:
    """Takes and gives one picture, with its channels last."""
    pixels = torch.cat([image.flatten(0, 1), image.new_zeros(1, image.shape[2])])
    tiles = _TILE @ pixels.index_select(0, tiled.reads.flatten()).view(36, -1)
    results = _RESULT @ torch.bmm(tiles.view(36, tiled.tiles, -1), kernel).view(36, -1)
    found = results.view(-1, kernel.shape[2]).index_select(0, tiled.places.flatten())
    return found.view(*tiled.places.shape, -1)
