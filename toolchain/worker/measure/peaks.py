"""Whether the rare and the confident values of an output are still there."""

from dataclasses import dataclass

import torch

from toolchain.worker.measure.rarity import CONFIDENT, Usual


@dataclass
class Peaks:
    """A peak is lost if it keeps under half of its height above the usual, or falls under 0.5."""

    usual: Usual | None
    are_probabilities: bool
    count: int = 0
    lost: int = 0

    def add(self, reference: torch.Tensor, actual: torch.Tensor) -> None:
        if not (self.usual or self.are_probabilities):
            return
        wanted, got = reference.double(), actual.double()
        peaks = lost = torch.zeros_like(wanted, dtype=torch.bool)
        if usual := self.usual:
            above, below = wanted > usual.over, wanted < usual.under
            peaks = (above | below) & wanted.isfinite()
            lost = above & (2 * got < wanted + usual.high) | below & (2 * got > wanted + usual.low)
        if self.are_probabilities:
            is_confident = wanted >= CONFIDENT
            peaks, lost = peaks | is_confident, lost | is_confident & (got < 0.5)
        self.count += int(peaks.sum())
        self.lost += int((peaks & lost).sum())
