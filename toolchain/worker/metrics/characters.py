"""chrF: how many runs of up to six characters a text shares with its target, spaces aside."""

from collections import Counter
from typing import Any

from toolchain.worker.metrics.base import Answer, Ratio, Seen

_LONGEST, _WEIGHT_OF_RECALL = 6, 4


def _runs(text: str, length: int) -> Counter[str]:
    text = "".join(text.split())
    return Counter(text[at : at + length] for at in range(len(text) - length + 1))


class ChrF(Ratio):
    """Over all samples at once, with the defaults of sacreBLEU."""

    is_against_float = False

    def observe(self, answer: Answer) -> Any:
        task = answer.task
        wanted = task.text_of(answer.by_float) if self.is_against_float else answer.label
        if not isinstance(wanted, str) or (text := task.text_of(answer.result)) is None:
            return None
        pairs = ((_runs(text, it), _runs(wanted, it)) for it in range(1, _LONGEST + 1))
        return [[got.total() * bool(own), own.total(), (got & own).total()] for got, own in pairs]

    def result(self, seen: Seen) -> float:
        sums = seen.sum(0)
        written, wanted, shared = sums[sums[:, :2].all(1)].T
        if not shared.any():
            return 0.0
        precision, recall = (shared / written).mean(), (shared / wanted).mean()
        weight = _WEIGHT_OF_RECALL
        return float(100 * (1 + weight) * precision * recall / (weight * precision + recall))


class ChrFAgainstFloat(ChrF):
    is_against_float = True
