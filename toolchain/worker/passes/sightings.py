"""What the observers saw of each calibration sample, and what follows from all of them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from toolchain.worker.core.errors import InputError
from toolchain.worker.graph.kernels import min_and_max
from toolchain.worker.graph.nodes import described, tail_of
from toolchain.worker.graph.observers import has_range, levels_of, observer_calls, watched
from toolchain.worker.graph.program import Methods
from toolchain.worker.measure.rarity import usual_of
from toolchain.worker.measure.scales import Profile, Scales, joined, profile_of

_HARMLESS = 0.05  # of a tensor's range

Sighting = tuple[int, list[float], Profile]
"""An observer call's number, the least and the most that it saw, and in the tail the profile."""


class Watched(NamedTuple):
    """What calibration saw of one tensor."""

    peak: float
    scales: Scales
    levels: int

    @property
    def gap(self) -> int:
        """From this ratio on, the smaller of two parts has too few steps: five bits of eight."""
        return 8 if self.levels <= 2**8 else 128


class Sightings:
    def __init__(self, prepared: Methods) -> None:
        modules = [program.module for program in prepared.values()]
        calls = [each for it in modules for each in observer_calls(it) if has_range(each[1])]
        self.observers: list[Any] = [observer for _, observer in calls]
        self._numbers = {node: number for number, (node, _) in enumerate(calls)}
        tails = set[Node]().union(*map(tail_of, modules))
        self._tail = {n: node for node, n in self._numbers.items() if watched(node) in tails}
        self._scales = {number: Scales() for number in self._tail}
        self._samples: list[dict[int, list[float]]] = []
        self._current: dict[int, Sighting] = {}

    def note(self, node: Node, tensor: torch.Tensor) -> Any:
        """Gives the node's observer, if it has a range and the tensor has values."""
        if (number := self._numbers.get(node)) is None or not (ends := _finite_ends(node, tensor)):
            return None
        profile = profile_of(tensor) if number in self._tail else []
        _, (low, high), earlier = self._current.get(number, (number, ends, profile))
        ends = [min(low, ends[0]), max(high, ends[1])]
        self._current[number] = (number, ends, joined(earlier, profile))
        return self.observers[number]

    def of_the_sample(self) -> list[Sighting]:
        """All that was noted since this was last called."""
        noted, self._current = self._current, {}
        return list(noted.values())

    def add(self, sample: list[Sighting]) -> None:
        self._samples.append({number: ends for number, ends, _ in sample})
        for number, _, profile in sample:
            if number in self._scales:
                self._scales[number].add(profile)

    def _ends(self, number: int) -> list[list[float]]:
        return [sample[number] for sample in self._samples if number in sample]

    def of_the_tail(self) -> dict[Node, Watched]:
        seen = {}
        for number, node in self._tail.items():
            observer = self.observers[number]
            peak = max((abs(end) for ends in self._ends(number) for end in ends), default=0.0)
            seen[watched(node)] = Watched(peak, self._scales[number], levels_of(observer))
        return seen

    def whole_ranges(self, *, of_the_tail: bool) -> Mapping[int, list[float]]:
        """By an observer's id."""
        found: dict[int, list[float]] = {}
        for number in self._tail if of_the_tail else range(len(self.observers)):
            for ends in self._ends(number):
                low, high = found.get(key := id(self.observers[number]), ends)
                found[key] = [min(low, ends[0]), max(high, ends[1])]
        return found

    def excesses(self) -> list[float]:
        """For each sample, how far its answers reach. Above 1, it holds a rare event."""
        usual = {number: usual_of(self._ends(number)) for number in self._tail}
        return [
            max((it.excess(*sample[n]) for n, it in usual.items() if it and n in sample), default=0)
            for sample in self._samples
        ]

    def most_unusual(self, count: int) -> list[int]:
        """Their positions."""
        excesses = self.excesses()
        return sorted(sorted(range(len(excesses)), key=lambda it: -excesses[it])[:count])

    def loses_a_peak(self, position: int, again: list[Sighting]) -> bool:
        """Whether another run of that sample falls short in the tail."""
        whole, first = self.whole_ranges(of_the_tail=True), self._samples[position]
        for number, (low, high), _ in (it for it in again if it[0] in self._tail):
            least, most = whole[id(self.observers[number])]
            if max(low - first[number][0], first[number][1] - high) > _HARMLESS * (most - least):
                return True
        return False


def _finite_ends(node: Node, tensor: torch.Tensor) -> list[float] | None:
    ends = min_and_max(tensor)
    if ends and not all(map(math.isfinite, ends)):
        source = node.args[0]
        raise InputError(
            "the float model gives NaN or Inf, which has no quantized form. Check the weights and "
            f"the inputs, or use a float precision. It comes from {described(source)}"
        )
    return ends
