"""Whether an app would decide the same from two outputs."""

from collections import Counter
from dataclasses import dataclass, field

import torch

from toolchain.worker.graph.output_kinds import OutputKind

# Another class counts as another decision if float scores it lower than its own choice by this
# share of that choice's lead over the median class, and by this share of the score itself.
_SHARE_OF_LEAD = 0.5
_SHARE_OF_SCORE = 0.02


@dataclass
class Decisions:
    count: int = 0
    differing: int = 0
    # For each value of the reference, how often both sides gave it.
    _agreed: Counter[int] = field(default_factory=Counter)
    _given: Counter[int] = field(default_factory=Counter)

    def add(self, reference: torch.Tensor, actual: torch.Tensor, kind: OutputKind) -> None:
        if kind.name == "decisions":
            differs = reference != actual
            for counts, values in ((self._given, reference), (self._agreed, reference[~differs])):
                found, times = values.long().unique(return_counts=True)
                counts.update(dict(zip(found.tolist(), times.tolist(), strict=True)))
        elif kind.name == "ids":
            differs = _absent_from_the_set(reference.flatten(), actual.flatten(), kind)
        elif kind.name == "ranking":
            differs = _absent_from_the_set(reference, actual, kind)
        else:
            differs = _clearly_other_class(reference, actual)
        self.count += differs.numel()
        self.differing += int(differs.sum())

    @property
    def telling(self) -> int:
        """Without agreement on the commonest value, which an empty mask would get for free."""
        free = sum(self._agreed[value] for value, _ in self._given.most_common(1))
        return self.count - free if len(self._given) > 1 else self.count


def _absent_from_the_set(
    reference: torch.Tensor, actual: torch.Tensor, kind: OutputKind
) -> torch.Tensor:
    wanted, got = (torch.atleast_1d(it).long().movedim(kind.axis, -1) for it in (reference, actual))
    if wanted.shape[-1] == kind.candidates:  # as sets, any two complete rankings are equal
        wanted, got = (it[..., : max(1, kind.candidates // 4)] for it in (wanted, got))
    known = wanted.sort().values.contiguous()
    places = torch.searchsorted(known, got.contiguous()).clamp(max=known.shape[-1] - 1)
    return known.gather(-1, places) != got


def _clearly_other_class(reference: torch.Tensor, actual: torch.Tensor) -> torch.Tensor:
    """Classes lie along the channels of a picture, and otherwise along the last axis."""
    axis = 1 if reference.dim() >= 4 else -1
    if not reference.dim() or reference.shape[axis] < 2 or not reference.is_floating_point():
        return torch.zeros(0, dtype=torch.bool)
    wanted, got = (it.movedim(axis, -1).reshape(-1, it.shape[axis]) for it in (reference, actual))
    best = wanted.amax(-1)
    regret = best - wanted.gather(-1, best_of(got)[:, None])[:, 0]
    differs = regret > _SHARE_OF_SCORE * best.abs()
    wanted, best, regret = wanted[differs], best[differs], regret[differs]
    # A class that is ruled out is no measure of the lead.
    lead = best - wanted.where(wanted > best[:, None] - 1e3, torch.nan).nanmedian(-1).values
    return differs.masked_scatter(differs, regret > _SHARE_OF_LEAD * lead)


def best_of(scores: torch.Tensor) -> torch.Tensor:
    """As `argmax` over the last axis, which torch does not vectorize."""
    wide = scores.float() if scores.element_size() < 4 else scores
    return torch.from_numpy(wide.numpy(force=True).argmax(-1))
