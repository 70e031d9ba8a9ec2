"""How well class scores fit their labels, for a sample or for each pixel."""

from typing import Any

import numpy
import torch

from toolchain.worker.core.trees import named_tensors
from toolchain.worker.metrics import intervals
from toolchain.worker.metrics.base import Answer, Ratio, Seen, Unfit

IGNORED_ID = 255


def _scores_and_ids(answer: Answer) -> tuple[torch.Tensor, torch.Tensor] | None:
    """The first output and the label, if they are of those kinds."""
    scores, label = next(iter(named_tensors(answer.result).values()), None), answer.label
    if scores is None or not (isinstance(label, int) or hasattr(label, "dtype")):
        return None
    if (truth := torch.as_tensor(label)).is_floating_point() or not scores.is_floating_point():
        return None
    return (scores, truth) if scores.dim() > 1 and scores.shape[1] > 1 else None


def _require_known(truth: torch.Tensor, classes: int) -> None:
    if (stray := truth[(truth < 0) | (truth >= classes)]).numel():
        raise Unfit(f"a label is {int(stray[0])}, and the model's classes are 0 to {classes - 1}")


class Top1(Ratio):
    places = 1

    def observe(self, answer: Answer) -> Any:
        if not (both := _scores_and_ids(answer)):
            return None
        scores, truth = both
        if scores.shape[2:].numel() != 1 or truth.numel() != len(scores):
            return None
        _require_known(truth, scores.shape[1])
        # Quantized scores tie often. The lower class wins, as it does in an app's argmax.
        best = scores.flatten(1).argsort(dim=1, descending=True, stable=True)[:, : self.places]
        return [100 * int((best == truth.reshape(-1, 1)).sum()), len(scores)]

    def interval(self, seen: Seen) -> list[float] | None:
        total, count = seen.sum(0)
        return intervals.of_a_share(total / 100, count)

    def interval_of_the_gap(self, one: Seen, other: Seen) -> list[float] | None:
        gaps = (one - other)[:, 0] / 100
        return intervals.of_a_drop_in_a_share(
            gaps.clip(0).sum(), (-gaps).clip(0).sum(), one[:, 1].sum()
        )


class Top5(Top1):
    places = 5


class MeanIou(Ratio):
    def observe(self, answer: Answer) -> Any:
        if not (both := _scores_and_ids(answer)):
            return None
        scores, truth = both
        if scores.dim() != 4 or scores.shape[2:].numel() == 1 or truth.dim() < 2:
            return None
        truth = truth.reshape(len(scores), *truth.shape[-2:]).long()
        if scores.shape[-2:] != truth.shape[-2:]:
            scores = torch.nn.functional.interpolate(scores, truth.shape[-2:], mode="bilinear")
        classes, counted = scores.shape[1], truth != IGNORED_ID
        guess, truth = scores.argmax(dim=1)[counted], truth[counted]
        _require_known(truth, classes)
        shared, guessed, true = (
            torch.bincount(ids, minlength=classes) for ids in (truth[guess == truth], guess, truth)
        )
        return torch.stack([shared, guessed + true - shared]).tolist()

    def result(self, seen: Seen) -> float:
        shared, either = seen.sum(0)
        met = either > 0
        return float(100 * (shared[met] / either[met]).mean()) if met.any() else numpy.nan
