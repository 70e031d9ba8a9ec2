"""Ranking tensors and weights by the error that more bits remove, against what those cost."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from toolchain.catalog.backends.description import Precision
from toolchain.worker.passes.accuracy.costs import Costs, Unit
from toolchain.worker.passes.accuracy.errors import Errors

_MOST_RANKED = 256


class Error(NamedTuple):
    size: float
    units: tuple[Unit, ...]  # it is gone once all of these have `precision`, or a wider one
    precision: str | None


class Step(NamedTuple):
    precisions: dict[Unit, str]
    error: float  # that is left
    cost: float

    @property
    def by_node(self) -> dict[str, str]:
        return {name: it for unit, it in self.precisions.items() for name in unit.nodes}


def wider_in(ladder: Sequence[Precision]) -> list[str | None]:
    """The first precision that gives a tensor more bits, and the first that gives a weight more."""
    return [
        next((it.name for it in ladder if it.bits[n] > ladder[0].bits[n]), None) for n in (0, 1)
    ]


def of_eight_bits(costs: Costs, errors: Errors, ladder: Sequence[Precision]) -> Iterator[Error]:
    for_tensors, for_weights = wider_in(ladder)
    for name, size in errors["tensors"].items():
        yield Error(size, (*costs.around[name],), for_tensors)
    for name, size in errors["weights"].items():
        yield Error(size, (costs.unit_of[name],), for_weights)


def ranking(
    costs: Costs, errors: Sequence[Error], ladder: Sequence[Precision], aim: float
) -> list[Step]:
    """From the first precision throughout to all that more bits can do."""
    order = [it.name for it in ladder]

    def raised(error: Error, now: Mapping[Unit, str]) -> dict[Unit, str]:
        rung = order.index(error.precision or order[0])
        return {it: order[rung] for it in error.units if order.index(now.get(it, order[0])) < rung}

    def worth(error: Error) -> float:
        after = ChainMap(changed := raised(error, now), now)
        touched = dict.fromkeys(it for unit in changed for it in near[unit] if raised(it, now))
        gain = sum(it.size for it in touched if not raised(it, after))
        return gain / max(1, costs.of(after, changed) - costs.of(now, changed))

    now: dict[Unit, str] = {}
    waiting = sorted((it for it in errors if raised(it, now)), key=lambda it: -it.size)
    fixed = sum(it.size for it in errors if not raised(it, now))
    near = defaultdict[Unit, list[Error]](list)
    for error in waiting:
        for unit in error.units:
            near[unit].append(error)
    widen_all = Error(0, (*costs.units,), wider_in(ladder)[0])
    steps = [Step(now, fixed + sum(it.size for it in waiting), costs.of(now))]
    while waiting:
        # An error that misses the aim by itself has to go, whatever that costs.
        first = [it for it in waiting if it.size > aim] or waiting
        chosen = [max(first[:_MOST_RANKED], key=worth)] if len(steps) < _MOST_RANKED else waiting
        for error in chosen:
            now = now | raised(error, now)
        # With many wide layers, the conversions cost more than the narrow ones save.
        now = min(now, now | raised(widen_all, now), key=costs.of)
        waiting = [it for it in waiting if raised(it, now)]
        steps.append(Step(now, fixed + sum(it.size for it in waiting), costs.of(now)))
    return steps
