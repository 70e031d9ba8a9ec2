"""How well detections fit the labelled boxes, or those that the float model is sure of."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from toolchain.worker.metrics import intervals
from toolchain.worker.metrics.base import Answer, Metric, Seen, Unfit
from toolchain.worker.models.boxes import SURE, Detections

if TYPE_CHECKING:
    from toolchain.worker.metrics.coco import Photo

_STILL_SEEN = SURE / 2  # AP alone would not mind if every score shrank to nothing
_OVERLAP = 0.5


def _rows(detections: Detections) -> list[list[float]]:
    start, end = detections.boxes.double().chunk(2, 1)
    rest = torch.stack([detections.classes.double(), detections.scores.double()], 1)
    return list(torch.cat([start, (end - start).clamp(min=0), rest], 1).tolist())


class MeanPrecision(Metric):
    overlaps: list[float] | None = None  # COCO's own, from 0.5 to 0.95
    pools = False

    def observe(self, answer: Answer) -> "Photo | None":
        task, label = answer.task, answer.label
        if not isinstance(label, Mapping) or not {"boxes", "labels"} <= label.keys():
            return None
        if not (found := task.detections(answer.result, answer.inputs)):
            return None
        labelled = torch.as_tensor(label["labels"], dtype=torch.long)
        if (classes := task.classes_of(labelled)) is None:
            raise Unfit(
                "the data's classes are not the model's. List the model's names, in its own order, "
                "in a file under `data.args.classes`"
            )
        boxes = torch.as_tensor(label["boxes"]).reshape(-1, 4)
        crowds = torch.as_tensor(label.get("iscrowd", torch.zeros(len(boxes))))
        return {"truth": _rows(Detections(boxes, crowds, classes)), "found": _rows(found)}

    def gathered(self, observed: list[Any]) -> Seen:
        from toolchain.worker.metrics.coco import Evaluated  # only detectors have pycocotools

        return Evaluated(observed, self.overlaps, pools=self.pools)

    def result(self, seen: Seen) -> float:
        return float(seen.figure)

    def interval(self, seen: Seen) -> list[float] | None:
        return intervals.of_figures(seen.resampled) if len(seen) > 1 else None

    def interval_of_the_gap(self, one: Seen, other: Seen) -> list[float] | None:
        return intervals.of_figures(one.resampled - other.resampled) if len(one) > 1 else None


class MeanPrecision50(MeanPrecision):
    overlaps = [_OVERLAP]


class Agreement(MeanPrecision50):
    """A mean over classes would ignore a class that only the file finds, and hang on rare ones."""

    pools = True

    def observe(self, answer: Answer) -> "Photo | None":
        if not (both := _of_both(answer)):
            return None
        sure = both[0].at_least(SURE)
        truth = sure._replace(scores=torch.zeros_like(sure.scores))
        return {"truth": _rows(truth), "found": _rows(both[1].at_least(_STILL_SEEN))}


def _of_both(answer: Answer) -> tuple[Detections, Detections] | None:
    results = answer.by_float, answer.result
    wanted, got = (answer.task.detections(it, answer.inputs) for it in results)
    return (wanted, got) if wanted and got else None


def strays(answer: Answer) -> int:
    """The confident detections that only one of the two has."""
    if not (both := _of_both(answer)):
        return 0
    from torchvision.ops import box_iou

    def unmatched(one: Detections, other: Detections) -> int:
        one, other = one.at_least(SURE), other.at_least(_STILL_SEEN)
        is_near = box_iou(one.boxes, other.boxes) >= _OVERLAP
        return int((~(is_near & (one.classes[:, None] == other.classes)).any(1)).sum())

    return unmatched(*both) + unmatched(*both[::-1])
