"""Where a whole photo lies in a detector's input, and so how boxes map between the two."""

from typing import Any, NamedTuple

import torch
from PIL import Image

from toolchain.worker.data.transform import Transform

_GREY = 114  # with which YOLO is trained
_TO_THE_PHOTO = {
    "stretch": "x * photo width / input width, and y * photo height / input height",
    "letterbox": (
        "(x - left) * photo width / width, and (y - top) * photo height / height, where the photo "
        "is scaled to fit, its width and height are rounded, and left and top are half of what "
        "remains, rounded down"
    ),
}


class Placement(NamedTuple):
    photo: tuple[int, int]  # each has the width first
    size: tuple[int, int]
    start: tuple[int, int]

    def into_the_input(self, boxes: torch.Tensor) -> torch.Tensor:
        photo, size, start = (torch.tensor(it * 2) for it in self)
        return boxes * size / photo + start

    def into_the_photo(self, boxes: torch.Tensor) -> torch.Tensor:
        photo, size, start = (torch.tensor(it * 2) for it in self)
        return ((boxes - start) * photo / size).clamp(min=0).minimum(photo)


class WholePhoto(Transform):
    def __init__(self, size: Any, normalize: Any, fit: str) -> None:
        super().__init__(size, normalize)
        self._is_letterbox = fit == "letterbox"
        self.described |= {"fit": fit} | ({"pad_value": _GREY} if self._is_letterbox else {})
        self.described["boxes_to_photo"] = _TO_THE_PHOTO[fit]

    def placement(self, photo: tuple[int, int]) -> Placement:
        width, height = self.width, self.height
        if self._is_letterbox:
            scale = min(width / photo[0], height / photo[1])
            width, height = (max(1, round(it * scale)) for it in photo)
        return Placement(
            photo, (width, height), ((self.width - width) // 2, (self.height - height) // 2)
        )

    def fitted(self, image: Image.Image) -> Image.Image:
        _, size, start = self.placement(image.size)
        canvas = Image.new("RGB", (self.width, self.height), (_GREY,) * 3)
        canvas.paste(image.resize(size, self._filter), start)
        return canvas
