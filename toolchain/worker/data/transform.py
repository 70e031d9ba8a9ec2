"""Resizes and normalizes, bit for bit as torchvision does, without its seconds of import time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from toolchain.protocol.jobs import Normalization

Normalize = str | Mapping[str, Sequence[float]]

_PRESETS = {
    "imagenet": {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "none": {"mean": (0.0, 0.0, 0.0), "std": (1.0, 1.0, 1.0)},
}
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


class Transform:
    """Turns an RGB image into a float32 tensor of shape 1 x 3 x height x width."""

    def __init__(
        self,
        size: Sequence[int],
        normalize: Normalize,
        resize: int | None = None,
        interpolation: str = "bilinear",
    ) -> None:
        self.height, self.width = size
        self._resize = resize
        self._filter = _FILTERS[interpolation]
        stats = _PRESETS[normalize] if isinstance(normalize, str) else normalize
        self._mean = torch.tensor(stats["mean"], dtype=torch.float32).view(3, 1, 1)
        self._std = torch.tensor(stats["std"], dtype=torch.float32).view(3, 1, 1)
        self.described: dict[str, Any] = {
            "kind": "image",
            "channels": "RGB",
            "layout": "NCHW",
            "size": list(size),
            "resize": resize,
            "interpolation": interpolation,
            "divide_by": 255,
            "mean": list(stats["mean"]),
            "std": list(stats["std"]),
        }

    def __call__(self, image: Image.Image) -> torch.Tensor:
        pixels = torch.from_numpy(np.array(self.fitted(image))).permute(2, 0, 1).contiguous()
        return pixels.to(torch.float32).div_(255).sub_(self._mean).div_(self._std).unsqueeze(0)

    def as_bytes(self, image: Image.Image) -> torch.Tensor:
        """1 x height x width x 3, and not normalized."""
        return torch.from_numpy(np.array(self.fitted(image))).unsqueeze(0)

    def normalization(self) -> Normalization:
        mean, std = self.described["mean"], self.described["std"]
        offset = [-centre / spread for centre, spread in zip(mean, std, strict=True)]
        return Normalization(scale=[1 / 255 / it for it in std], offset=offset)

    def fitted(self, image: Image.Image) -> Image.Image:
        if self._resize is None:
            return image.resize((self.width, self.height), self._filter)
        width, height = (self._resize * side // min(image.size) for side in image.size)
        left, top = _margin(width, self.width), _margin(height, self.height)
        box = (left, top, left + self.width, top + self.height)
        return image.resize((width, height), self._filter).crop(box)


def _margin(side: int, crop: int) -> int:
    """Where a centre crop starts. A negative start pads with black."""
    return round((side - crop) / 2) if side >= crop else -((crop - side) // 2)
