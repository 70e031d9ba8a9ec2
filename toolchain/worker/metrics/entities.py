"""The entities that a row of tags marks, and how many of them two rows share."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
import torch

from toolchain.worker.metrics.base import Answer, Ratio, Seen, Unfit
from toolchain.worker.models.task import first_tensor

_TAG = re.compile(r"(?:([BIESLU])[-_])?(.*)", re.DOTALL)


class Entity(NamedTuple):
    kind: str
    first: int
    last: int


def entities_in(tags: Sequence[str]) -> list[Entity]:
    """As CoNLL's script counts: an I- tag starts an entity too, if it goes on with none."""
    found, is_open = list[Entity](), False
    for place, tag in enumerate(tags):
        part, kind = _TAG.findall(tag)[0]
        if tag != "O":
            goes_on = is_open and part not in ("B", "S", "U") and found[-1].kind == kind
            found.append(Entity(kind, found.pop().first if goes_on else place, place))
        is_open = tag != "O" and part not in ("E", "S", "L", "U")
    return found


def tag_names(names: list[str] | None, count: int) -> list[str]:
    """Without names, the first class stands for no entity."""
    return names if names and len(names) == count else ["O", *map(str, range(1, count))]


class EntityF1(Ratio):
    """A label has a tag for each token, which is negative where it does not count."""

    def observe(self, answer: Answer) -> Any:
        scores, label = first_tensor(answer.result), answer.label
        if scores is None or scores.dim() != 3 or not hasattr(label, "dtype"):
            return None
        truth = torch.as_tensor(label).flatten().long()
        if len(truth) != scores.shape[1] or truth.max() >= scores.shape[2]:
            raise Unfit(
                f"a label has {len(truth)} tags up to {int(truth.max())}, and the model gives "
                f"scores of {list(scores.shape)}"
            )
        mask = answer.task.mask_in(answer.inputs)
        return _shared(answer, truth, truth >= 0 if mask is None else (truth >= 0) & mask[0])

    def result(self, seen: Seen) -> float:
        return super().result(seen) if seen[:, 1].any() else numpy.nan


class EntitiesAsFloat(EntityF1):
    def observe(self, answer: Answer) -> Any:
        if (scores := first_tensor(answer.by_float)) is None or scores.dim() != 3:
            return None
        mask = answer.task.mask_in(answer.inputs)
        return _shared(answer, scores[0].argmax(-1), slice(None) if mask is None else mask[0])


def _shared(answer: Answer, truth: torch.Tensor, counted: Any) -> list[int]:
    scores: Any = first_tensor(answer.result)
    names = tag_names(answer.task.labels, scores.shape[2])
    wanted, got = (
        set(entities_in([names[it] for it in tags[counted].tolist()]))
        for tags in (truth, scores[0].argmax(-1))
    )
    return [200 * len(wanted & got), len(wanted) + len(got)]
