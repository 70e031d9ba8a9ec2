"""How well a text's tokens were foreseen, from a driver's `is_right` and `log_probability`."""

import math
from collections.abc import Mapping
from typing import Any

from toolchain.worker.metrics.base import Answer, Ratio, Seen


def _sum_of(key: str, answer: Answer, factor: int) -> Any:
    values = answer.result.get(key) if isinstance(answer.result, Mapping) else None
    return None if values is None else [factor * float(values.double().sum()), values.numel()]


class NextToken(Ratio):
    def observe(self, answer: Answer) -> Any:
        return _sum_of("is_right", answer, 100)


class Perplexity(Ratio):
    def observe(self, answer: Answer) -> Any:
        return _sum_of("log_probability", answer, -1)

    def result(self, seen: Seen) -> float:
        return math.exp(min(super().result(seen), 100))
