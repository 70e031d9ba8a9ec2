"""Average precision by pycocotools, and how far it moves when the photos are drawn again."""

import io
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from functools import cached_property
from typing import Any, TypedDict

import numpy
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from toolchain.worker.metrics import intervals

_RECALLS = 100  # steps, at whose ends COCO reads the precision


class Photo(TypedDict):
    """A row is a box's left, top, width and height, its class, and one more number."""

    truth: list[list[float]]  # whether it is a crowd
    found: list[list[float]]  # its score


class Evaluated:
    def __init__(
        self, photos: Sequence[Photo], overlaps: list[float] | None, *, pools: bool
    ) -> None:
        """With `pools`, a match needs the same class, but all classes share one ranking."""
        sides: dict[str, list[dict[str, Any]]] = {"truth": [], "found": []}
        self._count, images = len(photos), dict[tuple[int, float], int]()
        for number, photo in enumerate(photos):
            for side, rows in (("truth", photo["truth"]), ("found", photo["found"])):
                for *box, kind, last in rows:
                    entry = {
                        "id": len(sides[side]) + 1,
                        "image_id": images.setdefault((number, kind * pools), len(images)),
                        "category_id": 0 if pools else int(kind),
                        "bbox": box,
                        "area": box[2] * box[3],
                    }
                    own = (
                        {"iscrowd": int(last)} if side == "truth" else {"iscrowd": 0, "score": last}
                    )
                    sides[side].append(entry | own)
        self._photo_of = [number for number, _ in images]
        self.boxes = sum(not it["iscrowd"] for it in sides["truth"])
        classes = sorted({it["category_id"] for it in sides["truth"]})
        self.figure, self._matched = numpy.nan, list[dict[str, Any]]()
        if not self.boxes:
            return
        with redirect_stdout(io.StringIO()):
            evaluator = COCOeval(
                *(_indexed(it, len(images), classes) for it in sides.values()), "bbox"
            )
            settings = evaluator.params
            settings.areaRng, settings.areaRngLbl, settings.maxDets = [[0, 1e20]], ["all"], [100]
            settings.iouThrs = numpy.array(overlaps) if overlaps else settings.iouThrs
            evaluator.evaluate()
            evaluator.accumulate()
        precisions = evaluator.eval["precision"]
        self.figure = 100 * float(precisions[precisions > -1].mean())
        self._matched = [it for it in evaluator.evalImgs if it]

    def __len__(self) -> int:
        return self._count

    @cached_property
    def resampled(self) -> numpy.ndarray:
        drawn = intervals.resamplings(len(self))
        return self.weighted(numpy.array([numpy.bincount(it, minlength=len(self)) for it in drawn]))

    def weighted(self, times: numpy.ndarray) -> numpy.ndarray:
        """A figure for each row, which says how often each photo counts.

        pycocotools would take minutes for a thousand rows, so its matches are summed here.
        """
        by_class: dict[int, list[dict[str, Any]]] = {}
        for each in self._matched:
            by_class.setdefault(each["category_id"], []).append(each)
        total, classes = numpy.zeros((2, len(times)))
        for matched in by_class.values():
            own = times[:, [self._photo_of[it["image_id"]] for it in matched]].astype(numpy.int32)
            boxes = own @ [
                len(it["gtIgnore"]) - numpy.count_nonzero(it["gtIgnore"]) for it in matched
            ]
            total += numpy.mean([*_precisions(matched, own, boxes.clip(1))], 0) * (boxes > 0)
            classes += boxes > 0
        return 100 * total / numpy.where(classes, classes, numpy.nan)


def _precisions(
    matched: list[dict[str, Any]], times: numpy.ndarray, boxes: numpy.ndarray
) -> Iterator[numpy.ndarray]:
    """Of one class, at each overlap."""
    order = numpy.argsort([-score for it in matched for score in it["dtScores"]], kind="stable")
    weights = times.repeat([len(it["dtScores"]) for it in matched], 1)[:, order]
    hits, ignored = (
        numpy.concatenate([it[key] for it in matched], 1)[:, order] > 0
        for key in ("dtMatches", "dtIgnore")
    )
    for is_a_hit, counts in zip(hits, ~ignored, strict=True):
        places = numpy.flatnonzero(is_a_hit[counts])
        own = weights[:, numpy.flatnonzero(counts)[: places.max(initial=-1) + 1]]
        right = own[:, places].cumsum(1)
        precision = right / own.cumsum(1)[:, places].clip(1)
        best_later = numpy.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
        reached = _RECALLS * right // boxes[:, None] + 1
        yield (numpy.diff(reached, prepend=0) * best_later).sum(1) / (_RECALLS + 1)


def _indexed(annotations: list[dict[str, Any]], images: int, classes: list[int]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": it} for it in range(images)],
        "categories": [{"id": it} for it in classes],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco
