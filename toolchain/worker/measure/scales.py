"""Finding, from its values, the places along an axis at which a tensor has another scale."""

from collections.abc import Sequence

import torch

Profile = list[list[float]]
"""For each axis, the largest magnitude at each place. Empty for an axis that is not looked at."""

_LONGEST_AXIS = 4096
_NEGLIGIBLE = 0.02  # or that share of the largest value, if this is less
_LEAST_SHARE = 0.01  # of the places: a few channels that hardly ever fire are no part
_TINY = 1e-30


def profile_of(tensor: torch.Tensor) -> Profile:
    sizes = tensor.detach().float().abs().nan_to_num(0, 0)[None]  # amax needs an axis to reduce
    axes = range(sizes.dim())
    return [
        sizes.amax([it for it in axes if it != axis]).tolist()
        if sizes.numel() and 1 < sizes.shape[axis] <= _LONGEST_AXIS
        else []
        for axis in axes[1:]
    ]


def joined(one: Profile, other: Profile) -> Profile:
    """Of two calls in one sample."""
    return [
        list(map(max, first, second)) if len(first) == len(second) else []
        for first, second in zip(one, other, strict=False)
    ]


class _Axis:
    def __init__(self, first: torch.Tensor) -> None:
        self.count, self.logs, self.least, self.most = 0, torch.zeros_like(first), first, first

    def add(self, sizes: torch.Tensor) -> None:
        self.count, self.logs = self.count + 1, self.logs + sizes.clamp(min=_TINY).log()
        self.least, self.most = self.least.minimum(sizes), self.most.maximum(sizes)

    def groups(self, gap: float) -> list[list[int]]:
        """A part is smaller on a typical sample, at its most, and in how much it varies.

        The first tells it from places that no rare event has hit yet, and the last from a score
        that merely stays near zero.
        """
        typical, order = (self.logs / self.count).exp().sort(descending=True, stable=True)
        most, varies = self.most[order], (self.most - self.least)[order]
        least_peak = _NEGLIGIBLE * min(1.0, float(most.max()))
        fewest = max(1, _LEAST_SHARE * len(order))
        starts = [0]
        for cut in ((typical[:-1] >= gap * typical[1:]).nonzero().flatten() + 1).tolist():
            above, below = slice(starts[-1], cut), slice(cut, None)
            if (
                (most[below] >= least_peak).sum() >= fewest
                and most[above].max() >= gap * most[below].max()
                and varies[above].max() > gap / 2 * varies[below].max()
            ):
                starts.append(cut)
        return [sorted(it.tolist()) for it in order.tensor_split(starts[1:])]


class Scales:
    """Gathers one tensor's profiles, sample by sample."""

    def __init__(self) -> None:
        self._axes: dict[int, _Axis] | None = None

    def add(self, profile: Profile) -> None:
        given = {n: torch.tensor(it, dtype=torch.float64) for n, it in enumerate(profile) if it}
        if self._axes is None:
            self._axes = {axis: _Axis(sizes) for axis, sizes in given.items()}
        for axis, known in list(self._axes.items()):
            if axis in given and given[axis].shape == known.most.shape:
                known.add(given[axis])
            else:
                del self._axes[axis]

    def parts(self, gap: float) -> dict[int, list[list[int]]]:
        """For each axis with scales that lie `gap` times apart, the places of each part."""
        found = {axis: it.groups(gap) for axis, it in (self._axes or {}).items()}
        return {axis: groups for axis, groups in found.items() if len(groups) > 1}

    def peak(self, axis: int, places: Sequence[int]) -> float:
        assert self._axes
        return float(self._axes[axis].most[list(places)].max())
