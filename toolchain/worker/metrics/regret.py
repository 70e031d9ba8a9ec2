"""What a classifier's other choices cost, by the float model's own probabilities.

It needs no labels, and a near tie costs next to nothing. So it shows on 200 samples a loss that
top-1 shows only on thousands.
"""

from typing import Any

import torch

from toolchain.worker.core.trees import named_tensors
from toolchain.worker.metrics.base import Answer, Ratio
from toolchain.worker.models.task import without_padding

_WIDEST_LEAD = 40  # of the best logit over the median; places in pixels lie farther apart


def classes_in(result: Any, is_a_classifier: bool | None) -> int | None:
    """Where the task does not say, the first tensor has to look like class scores."""
    scores = next(iter(named_tensors(result).values()), torch.empty(0))
    if scores.dim() < 2 or scores.shape[2:].numel() != 1 or scores.shape[1] < 2:
        return None
    if scores.is_floating_point() and is_a_classifier is None:
        is_a_classifier = bool(scores.max() - scores.median() <= _WIDEST_LEAD)
    return scores.shape[1] if scores.is_floating_point() and is_a_classifier else None


class Regret(Ratio):
    def observe(self, answer: Answer) -> Any:
        """The sum in points over the outputs that the task reads, and the number of choices."""
        read, mask = answer.task.read, answer.task.mask_in(answer.inputs)
        wanted, got = (
            [without_padding(it, mask) for it in [*named_tensors(each).values()][: read["outputs"]]]
            for each in (answer.by_float, answer.result)
        )
        found = [*filter(None, map(regret_of, wanted, got))]
        return [*map(sum, zip(*found, strict=True))] or None


def regret_of(wanted: torch.Tensor, got: torch.Tensor) -> list[float] | None:
    if wanted.shape != got.shape or not wanted.is_floating_point() or not wanted.numel():
        return None
    is_in_range = are_chances(wanted)
    wanted, got = (by_class(it.double(), is_in_range) for it in (wanted, got))
    chances = wanted if is_in_range else wanted.softmax(-1)
    lost = chances.amax(-1) - chances.gather(-1, got.argmax(-1, keepdim=True))[..., 0]
    return [100 * float(lost.nan_to_num(1).sum()), lost.numel()]


def are_chances(scores: torch.Tensor) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())


def by_class(scores: torch.Tensor, are_probabilities: bool) -> torch.Tensor:
    """With the classes last. One score stands for two classes."""
    scores = torch.atleast_1d(scores)
    if scores.dim() >= 4 or (scores.dim() == 3 and scores.shape[2] == 1 < scores.shape[1]):
        scores = scores.movedim(1, -1)
    if scores.shape[-1] > 1:
        return scores
    return torch.cat([1 - scores if are_probabilities else torch.zeros_like(scores), scores], -1)
