"""Several metrics at once, from each sample's answer to their figures and intervals."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from toolchain.catalog.metrics import metric_named
from toolchain.protocol.results import Scores
from toolchain.worker.metrics.base import Answer, Metric, Unfit

Score = tuple[dict[str, Any], dict[str, str]]
"""Of one sample, by metric: what it observed, or why the label does not fit it."""


def score(metrics: Mapping[str, Metric], answer: Answer) -> Score:
    observed, unfit = {}, {}
    for name, metric in metrics.items():
        try:
            if (seen := metric.observe(answer)) is not None:
                observed[name] = seen
        except Unfit as why:
            unfit[name] = str(why)
    return observed, unfit


class Totals:
    def __init__(
        self, metrics: Mapping[str, Metric], rows: Sequence[Score], chosen: str | None = None
    ) -> None:
        """Gates judge the chosen metric, or else the first that has a figure."""
        self._metrics, self._rows = metrics, rows
        self.unfit = {name: why for _, unfit in reversed(rows) for name, why in unfit.items()}
        self._seen = {
            name: metric.gathered(observed)
            for name, metric in metrics.items()
            if name not in self.unfit and (observed := [it[name] for it, _ in rows if name in it])
        }
        figures = {name: metrics[name].result(seen) for name, seen in self._seen.items()}
        self.figures = {name: round(it, 4) for name, it in figures.items() if math.isfinite(it)}
        self.gated = next((it for it in self.figures if chosen in (None, it)), None)

    def scores(self) -> Scores:
        found = {it: self._metrics[it].interval(self._seen[it]) for it in self.figures}
        return Scores(
            samples=len(self._rows),
            scored_samples=len(self._seen[self.gated]) if self.gated else 0,
            metrics=self.figures,
            gated=self.gated,
            intervals={name: it for name, it in found.items() if it},
        )

    def interval_of_the_drop(self, reference: "Totals") -> list[float] | None:
        if not self.gated or self.gated not in reference.figures:
            return None
        pair = [it._seen[self.gated] for it in (reference, self)]
        better, worse = pair if metric_named(self.gated).higher_is_better else pair[::-1]
        is_paired = len(better) == len(worse)
        return self._metrics[self.gated].interval_of_the_gap(better, worse) if is_paired else None
