"""From each sample's score to the metrics of all, with their intervals."""

from collections.abc import Sequence

import torch

from toolchain.worker.metrics import intervals
from toolchain.worker.metrics.scores import Score

_SHARES = ("top1", "top5")  # each item is 0 or 100
_NOTES = ("classes", "unlisted")


class Totals:
    """Top-1, top-5 and mIoU are in percent. The first metric is the one that gates judge."""

    def __init__(self, rows: Sequence[Score]) -> None:
        self._rows = rows
        names = [it for it in dict.fromkeys(key for row in rows for key in row) if it not in _NOTES]
        # A sample without a transcript has no word accuracy, which nevertheless comes first.
        names.sort(key=lambda it: it not in ("miou", "word_accuracy", "wer"))
        self._sums = {} if "stray" in names else {name: self._sums_of(name) for name in names}
        once = torch.ones(1, len(rows), dtype=torch.float64)
        figures = {name: self._figure(name, once)[0] for name in self._sums}
        self.metrics = {name: round(float(it), 4) for name, it in figures.items() if it.isfinite()}

    def _sums_of(self, name: str) -> torch.Tensor:
        """For each sample a sum and its count, which for mIoU are lists by class."""
        # An item is a value, or a sum and its count.
        items = (
            [it if isinstance(it, list) else (it, 1) for it in row.get(name, [])]
            for row in self._rows
        )
        sums = [torch.tensor(it, dtype=torch.float64).sum(0) if it else None for it in items]
        nothing = torch.zeros_like(next(it for it in sums if it is not None))
        return torch.stack([nothing if it is None else it for it in sums])

    def _figure(self, name: str, weights: torch.Tensor) -> torch.Tensor:
        total, count = torch.tensordot(weights, self._sums[name], 1).unbind(1)
        if name == "miou":
            return 100 * (total / count).nanmean(-1)
        mean = total / count.clamp(min=1)
        return mean.clamp(max=100).exp() if name == "perplexity" else mean

    def interval(self, name: str) -> list[float] | None:
        if name in _SHARES:
            total, count = self._sums[name].sum(0).tolist()
            return intervals.of_a_share(total / 100, count)
        return intervals.by_resampling(lambda it: self._figure(name, it), len(self._rows))

    def interval_of_the_drop(self, reference: "Totals") -> list[float] | None:
        """Of the first metric, on the same samples."""
        name = next(iter(self.metrics), None)
        if name not in reference.metrics or len(reference._rows) != len(self._rows):
            return None
        if name in _SHARES:
            before, after = (
                [it for row in each._rows for it in row.get(name, [])] for each in (reference, self)
            )
            drops = [one - other for one, other in zip(before, after, strict=True)]
            return intervals.of_a_drop_in_a_share(drops.count(100), drops.count(-100), len(drops))
        return intervals.by_resampling(
            lambda it: reference._figure(name, it) - self._figure(name, it), len(self._rows)
        )
