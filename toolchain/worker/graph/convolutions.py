"""A 2D convolution with the same bits on every CPU, by the quickest method for its shape."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from toolchain.worker.graph import winograd

# From this dilation on, oneDNN leaves its direct kernel for a GEMM that differs between CPUs.
_WIDE_DILATION = 4
# With less, Winograd's transforms cost what it saves.
_FEWEST_CHANNELS, _FEWEST_TILES, _FEWEST_RESULTS_OF_A_TILE = 128, 32, 10


@dataclass
class Convolution:
    """It keeps its weight in the layouts that its kernels have asked for."""

    weight: torch.Tensor
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int
    _packed: dict[object, torch.Tensor] = field(default_factory=dict)

    def __call__(self, image: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        image = image.contiguous(memory_format=torch.channels_last)
        if tiled := self._tiling(image.shape):
            result = winograd.convolved(image[0].permute(1, 2, 0), self._transformed(), tiled)
            return (result if bias is None else result.add_(bias))[None].permute(0, 3, 1, 2)
        if self._is_by_taps:
            return self._tap_by_tap(image, bias)
        geometry = self.padding, self.stride, self.dilation, self.groups
        return self._direct("whole", image, self.weight, bias, *geometry)

    def prepare(self, shape: Sequence[int]) -> None:
        """Lays the weight out for pictures of this shape alone, and keeps nothing else of it."""
        if self._tiling(shape):
            self._transformed()
        elif self._is_by_taps:
            self._tap_by_tap(torch.zeros(*shape), None)
        else:
            geometry = self.padding, self.stride, self.dilation, self.groups
            self._laid_out("whole", shape, self.weight, *geometry)
        self.weight = self.weight.to("meta")

    def with_weight(self, weight: torch.Tensor) -> "Convolution":
        return replace(self, weight=weight, _packed={})

    @property
    def _is_by_taps(self) -> bool:
        return max(*self.dilation, *self.padding) >= _WIDE_DILATION

    def _tiling(self, shape: Sequence[int]) -> winograd.Tiling | None:
        is_plain = self.weight.shape[2:] == (3, 3) and self.stride == [1, 1] and self.groups == 1
        if not is_plain or shape[0] != 1 or min(self.weight.shape[:2]) < _FEWEST_CHANNELS:
            return None
        tiled = winograd.tiling(tuple(shape[2:]), tuple(self.padding), tuple(self.dilation))
        pays = _FEWEST_TILES <= tiled.tiles <= tiled.places.numel() / _FEWEST_RESULTS_OF_A_TILE
        return tiled if pays else None

    def _transformed(self) -> torch.Tensor:
        if "winograd" not in self._packed:
            self._packed["winograd"] = winograd.transformed(self.weight.detach())
        return self._packed["winograd"]

    def _laid_out(self, key: object, shape: Sequence[int], weight: Any, *geometry: Any) -> Any:
        if key not in self._packed:
            self._packed[key] = torch.ops.mkldnn._reorder_convolution_weight(
                weight.detach().contiguous(), *geometry, list(shape)
            )
        return self._packed[key]

    def _direct(self, key: object, image: Any, weight: Any, bias: Any, *geometry: Any) -> Any:
        packed = self._laid_out(key, image.shape, weight, *geometry)
        return torch.ops.mkldnn._convolution_pointwise(
            image, packed, bias, *geometry, "none", [], ""
        )

    def _tap_by_tap(self, image: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        """One 1x1 convolution for each kernel position, which also skips the padding's zeros."""
        weight, geometry = self.weight, ([0, 0], [1, 1], [1, 1], self.groups)
        rows, columns = map(
            _taps, image.shape[2:], weight.shape[2:], self.stride, self.padding, self.dilation
        )
        shape = (image.shape[0], rows[0], columns[0], weight.shape[0])
        result = (torch.zeros(shape) if bias is None else bias.expand(shape).clone()).contiguous()
        result = result.permute(0, 3, 1, 2)
        for row, rows_in, rows_out in rows[1]:
            for column, columns_in, columns_out in columns[1]:
                part = image[:, :, rows_in, columns_in].contiguous(
                    memory_format=torch.channels_last
                )
                tap = weight[:, :, row : row + 1, column : column + 1]
                product = self._direct((row, column), part, tap, None, *geometry)
                result[:, :, rows_out, columns_out] += product
        return result


def _taps(
    size: int, kernel: int, stride: int, padding: int, dilation: int
) -> tuple[int, list[tuple[int, slice, slice]]]:
    """Along one axis: the output's size, and what each tap reads and writes outside the padding."""
    out = (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
    taps = []
    for tap in range(kernel):
        shift = tap * dilation - padding
        first, last = max(0, -(shift // stride)), min(out - 1, (size - 1 - shift) // stride)
        if first <= last:
            read = slice(first * stride + shift, last * stride + shift + 1, stride)
            taps.append((tap, read, slice(first, last + 1)))
    return out, taps
