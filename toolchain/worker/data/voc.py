"""The `voc-segmentation` loader."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.class_names import listed_classes
from toolchain.worker.data.images import decode, read_rgb
from toolchain.worker.data.listing import File
from toolchain.worker.data.transform import Normalize, Transform
from toolchain.worker.data.voc_layout import find_split


class VocSegmentation:
    """Photos and class masks in the layout of Pascal VOC."""

    def __init__(
        self,
        root: Path,
        *,
        size: Sequence[int],
        normalize: Normalize,
        split: str = "val",
        classes: str | Path | None = None,
    ) -> None:
        self._transform = Transform(size, normalize)
        self.app_preprocessing = self._transform.described
        self.app_labels = listed_classes(root, classes)
        self._samples = find_split(root, split)

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor | None]:
        sample = self._samples[index]
        if sample.mask is None:
            return self._transform(read_rgb(sample.photo)), None
        mask = _read_mask(sample.mask)
        # VOC's masks are drawn on the stored pixels. Only a mask's shape can show otherwise.
        photo = read_rgb(sample.photo, upright=False)
        if photo.size != mask.size:
            photo = read_rgb(sample.photo)
        if photo.size != mask.size:
            raise InputError(
                f"{sample.mask.id}: the mask is {mask.width}x{mask.height}, but {sample.photo.id} "
                f"is {photo.width}x{photo.height}. Export both at the same size."
            )
        size = (self._transform.width, self._transform.height)
        ids = np.array(mask.resize(size, Image.Resampling.NEAREST)).astype(np.int64)
        return self._transform(photo), torch.from_numpy(ids)

    def sample_id(self, index: int) -> str:
        return self._samples[index].id


def _read_mask(file: File) -> Image.Image:
    mask = decode(file)
    if len(mask.getbands()) > 1:
        raise InputError(
            f"{file.id}: the mask holds colours ({mask.mode}), not class ids. "
            "Save it as a palette or grey PNG whose values are the ids."
        )
    return mask
