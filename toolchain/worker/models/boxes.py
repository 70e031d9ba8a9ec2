"""A detector's answers, once its layout has been read."""

from typing import NamedTuple

import torch

SURE = 0.5  # the score from which a detection counts as confident


class Detections(NamedTuple):
    boxes: torch.Tensor  # left, top, right and bottom
    scores: torch.Tensor
    classes: torch.Tensor

    def taken(self, which: torch.Tensor) -> "Detections":
        return Detections(*(it[which] for it in self))

    def at_least(self, score: float) -> "Detections":
        return self.taken(self.scores >= score)

    def best(self, most: int) -> "Detections":
        """Quantized scores tie often, and then the earlier one wins."""
        return self.taken(self.scores.argsort(descending=True, stable=True)[:most])


class Candidates(NamedTuple):
    boxes: torch.Tensor  # the centre, the width and the height
    chances: torch.Tensor  # of each class


def corners_of(boxes: torch.Tensor) -> torch.Tensor:
    centre, size = boxes.chunk(2, -1)
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def size_of(picture: torch.Tensor) -> tuple[int, int]:
    """The width and the height of an input, which has its channels last if it is bytes."""
    is_a_cameras = picture.dtype == torch.uint8 and picture.shape[-1] == 3
    height, width = picture.shape[-3:-1] if is_a_cameras else picture.shape[-2:]
    return width, height
