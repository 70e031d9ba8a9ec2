"""Reads a detector's outputs as boxes, by their layout or with the user's `decode`."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torchvision.ops import batched_nms

from toolchain.protocol.jobs import Read
from toolchain.worker.core.calls import Inputs, Outputs
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.core.trees import named_tensors
from toolchain.worker.models.boxes import Candidates, Detections, corners_of, size_of
from toolchain.worker.models.task import PLAINLY, Task
from toolchain.worker.tasks import box_layouts

_MOST, _MOST_BEFORE_NMS, _LEAST_SCORE = 100, 3000, 0.001  # COCO counts the first for each photo
_NO_NAME = "N/A"


class Detecting(Task):
    def settled(self, inputs: list[str], answers: Iterator[Outputs]) -> Read:
        names = len(self.about.labels or ())
        if self.about.decode:
            if first := next(answers, None):
                self.detections(first, ())  # a fault shows now, and not after the search
            return PLAINLY | {
                "outputs": len(first) if first else 1,
                "decoding": {"layout": "decode"},
            }
        if not (seen := list(answers)):
            raise RecipeMismatch("a layout reads `forward`; read a driver's result with `decode`")
        if self.about.layout == "yolo":
            decoding = box_layouts.yolo_decoding(seen, names, self.about.objectness)
        else:
            decoding = box_layouts.detr_decoding(seen, names)
        last = max(map(list(seen[0]).index, box_layouts.outputs_in(decoding)))
        return PLAINLY | {"outputs": last + 1, "decoding": decoding}

    @property
    def _decoding(self) -> box_layouts.Decoding:
        return self.read["decoding"] or {}

    def _numbers(self) -> list[int] | None:
        """The model's class for each of the data's, which it may know by their ids."""
        names, ids = self.about.labels or [], self.about.label_ids
        classes = self._decoding.get("classes", len(names))
        if classes == len(names):
            return list(range(classes))
        return ids if ids and classes - max(ids) in (1, 2) else None

    @property
    def labels(self) -> list[str] | None:
        if not (self.about.labels and (numbers := self._numbers())):
            return None
        named = dict(zip(numbers, self.about.labels, strict=True))
        return [named.get(it, _NO_NAME) for it in range(self._decoding.get("classes", len(named)))]

    def classes_of(self, labelled: torch.Tensor) -> torch.Tensor | None:
        if not self.about.labels:
            return (
                None if (labelled >= self._decoding.get("classes", torch.inf)).any() else labelled
            )
        return torch.tensor(numbers)[labelled] if (numbers := self._numbers()) else None

    def candidates(self, outputs: Outputs) -> Candidates | None:
        return None if self.about.decode else box_layouts.candidates_in(outputs, self._decoding)

    def detections(self, result: Any, inputs: Inputs) -> Detections:
        outputs, decoding = named_tensors(result), self._decoding
        if self.about.decode:
            with torch.no_grad():
                found = _checked(self.about.decode(*(it.clone() for it in outputs.values())))
            return _finite(found).best(_MOST)
        boxes, chances = box_layouts.candidates_in(outputs, decoding)
        boxes = corners_of(boxes)
        if decoding["box_unit"] == "fractions" and inputs:
            boxes = boxes * torch.tensor(size_of(inputs[0]) * 2)
        if decoding.get("scores") == "sigmoid":  # one query may show several classes
            rows, classes = (chances >= _LEAST_SCORE).nonzero().T
            found = Detections(boxes[rows], chances[rows, classes], classes)
        else:
            found = Detections(boxes, *chances.max(1))
        found = _finite(found).at_least(_LEAST_SCORE).best(_MOST_BEFORE_NMS)
        if overlap := decoding.get("nms_iou"):
            # Each class gets an offset from the largest number, so none may be negative.
            shifted = (
                found.boxes - found.boxes.min() if len(found.boxes) else found.boxes
            ).double()
            found = found.taken(batched_nms(shifted, found.scores.double(), found.classes, overlap))
        return found.best(_MOST)


def _finite(found: Detections) -> Detections:
    """The floors refuse a file that gives NaN."""
    return found.taken(found.boxes.isfinite().all(1) & found.scores.isfinite())


def _checked(returned: Any) -> Detections:
    if isinstance(returned, list) and len(returned) == 1:  # for a batch, as torchvision gives it
        (returned,) = returned
    if isinstance(returned, Mapping):
        classes = returned.get("labels", returned.get("classes"))
        returned = returned.get("boxes"), returned.get("scores"), classes
    try:
        boxes, scores, classes = map(torch.as_tensor, returned)
        found = Detections(
            boxes.reshape(-1, 4).float(), scores.flatten().float(), classes.flatten().long()
        )
        if len({len(it) for it in found}) == 1:
            return found
    except (TypeError, ValueError, RuntimeError):
        pass
    shapes = ", ".join(str(list(it.shape)) for it in named_tensors(returned).values())
    raise RecipeMismatch(
        f"`decode` returned {shapes or type(returned).__name__}. It has to return boxes of [n, 4], "
        "scores of [n] and classes of [n]."
    )
