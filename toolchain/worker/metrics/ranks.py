"""Whether a model with one score puts the samples in the float model's order."""

from typing import Any

import numpy

from toolchain.worker.metrics.base import Answer, Ratio, Seen


class RankCorrelation(Ratio):
    """Spearman's, times 100."""

    def observe(self, answer: Answer) -> Any:
        scores = [answer.task.score_of(it) for it in (answer.by_float, answer.result)]
        return None if None in scores else numpy.nan_to_num(scores).tolist()

    def result(self, seen: Seen) -> float:
        wanted, got = map(_centred_ranks, seen.T)
        if not wanted.any():
            return numpy.nan
        return float(100 * wanted @ got / (numpy.sqrt((wanted @ wanted) * (got @ got)) or 1))


def _centred_ranks(values: numpy.ndarray) -> numpy.ndarray:
    """Equal values share the mean of their ranks."""
    _, which, counts = numpy.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[which] - len(values) / 2
