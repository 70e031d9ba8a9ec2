"""Splits a repository's image processor into what the app does and what the file can do."""

from typing import Any

import torch
from PIL import Image

from toolchain.protocol.jobs import Normalization
from toolchain.worker.core.errors import RecipeMismatch

_PROBE_SIDE = 256
_MOST_ERROR = 0.51  # in steps of a byte


class HubBytes:
    """Processors differ in their settings, so the normalization is measured, and then checked."""

    def __init__(self, processor: Any) -> None:
        self._processor = processor
        black, white = (_centre(self._processed(_plain(it))) for it in ("black", "white"))
        self._scale, self._offset = (white - black) / 255, black
        self.normalization = Normalization(scale=self._scale.tolist(), offset=black.tolist())
        colour = [200, 100, 50]
        if _centre(self(_plain(tuple(colour))).permute(0, 3, 1, 2)).tolist() != colour:
            raise self._refusal()

    def __call__(self, image: Image.Image) -> torch.Tensor:
        wanted = self._processed(image).permute(0, 2, 3, 1)
        exact = (wanted - self._offset) / self._scale
        pixels = exact.round().clamp(0, 255)
        if not (exact - pixels).abs().max() <= _MOST_ERROR:
            raise self._refusal()
        return pixels.to(torch.uint8)

    def _processed(self, image: Image.Image) -> torch.Tensor:
        values = self._processor(image, return_tensors="pt")["pixel_values"]
        if values.dim() != 4 or values.shape[1] != 3:
            raise self._refusal()
        return values.double()

    def _refusal(self) -> RecipeMismatch:
        return RecipeMismatch(
            f"the repository's {type(self._processor).__name__} does more to RGB bytes than scale "
            "and shift them, which the file cannot take over. Remove `data.args.pixels`."
        )


def _plain(colour: Any) -> Image.Image:
    return Image.new("RGB", (_PROBE_SIDE, _PROBE_SIDE), colour)


def _centre(planes: torch.Tensor) -> torch.Tensor:
    return planes[0, :, planes.shape[2] // 2, planes.shape[3] // 2]
