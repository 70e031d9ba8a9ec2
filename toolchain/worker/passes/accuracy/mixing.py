"""A precision for each layer: the cheapest choice that meets the search's aim.

The tensors and the weights are ranked by the error that more bits remove against what those cost.
A few trials then find how far down that ranking to go.
"""

import math
from bisect import bisect_left
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from toolchain.catalog.backends import BACKENDS
from toolchain.catalog.backends.description import Precision
from toolchain.protocol.results import Trial
from toolchain.worker.core.calls import qualified
from toolchain.worker.graph.nodes import op_name
from toolchain.worker.passes.accuracy.costs import Costs, Unit
from toolchain.worker.passes.accuracy.errors import Errors, total_of
from toolchain.worker.passes.accuracy.trials import HOPELESS, Trials
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.study import Study

Chosen = dict[str, str]  # a precision, by the node's name

_MOST_RANKED = 256
_MOST_TRIALS = 6
_SURPRISE = 1.3  # times the aim, from which a first trial shows that the ranking has missed errors
_NOT_WORTH_A_TRIAL = 0.03  # of the cost
_CLOSE = 0.8  # of the aim; trials are too noisy to come nearer
_SHORT_OF_THE_AIM = 0.85  # so that the next trial is more likely to meet it than not


class _Error(NamedTuple):
    size: float
    units: tuple[Unit, ...]  # it is gone once all of these have `precision`, or a wider one
    precision: str


class Step(NamedTuple):
    precisions: dict[Unit, str]
    error: float  # that is left
    cost: float


def ranking(costs: Costs, errors: Errors, ladder: list[Precision]) -> list[Step]:
    """From the first precision throughout to all that more bits can do."""
    waiting, order = _removable(costs, errors, ladder), [it.name for it in ladder]
    near = defaultdict[Unit, list[_Error]](list)
    for error in waiting:
        for unit in error.units:
            near[unit].append(error)

    def raised(error: _Error, now: Mapping[Unit, str]) -> dict[Unit, str]:
        rung = order.index(error.precision)
        return {
            it: error.precision for it in error.units if order.index(now.get(it, order[0])) < rung
        }

    def worth(error: _Error) -> float:
        after = ChainMap(changed := raised(error, now), now)
        touched = dict.fromkeys(it for unit in changed for it in near[unit] if raised(it, now))
        gain = sum(it.size for it in touched if not raised(it, after))
        return gain / max(1, costs.of(after, changed) - costs.of(now, changed))

    now: dict[Unit, str] = {}
    fixed = max(0.0, total_of(errors) - sum(it.size for it in waiting))
    steps = [Step(now, total_of(errors), costs.of(now))]
    while waiting:
        chosen = [max(waiting[:_MOST_RANKED], key=worth)] if len(steps) < _MOST_RANKED else waiting
        for error in chosen:
            now = now | raised(error, now)
        waiting = [it for it in waiting if raised(it, now)]
        steps.append(Step(now, fixed + sum(it.size for it in waiting), costs.of(now)))
    return steps


def _removable(costs: Costs, errors: Errors, ladder: list[Precision]) -> list[_Error]:
    """The largest first."""
    for_tensors, for_weights = (
        next((it.name for it in ladder if it.bits[n] > ladder[0].bits[n]), "") for n in (0, 1)
    )
    found = [
        *(
            _Error(it, (*costs.around[name],), for_tensors)
            for name, it in errors["tensors"].items()
        ),
        *(
            _Error(it, (costs.unit_of[name],), for_weights)
            for name, it in errors["weights"].items()
        ),
    ]
    return sorted((it for it in found if it.units and it.precision), key=lambda it: -it.size)


def _search(study: Study, use: Use) -> Chosen | None:
    trials, backend = study.trials, BACKENDS[study.plan["backend"]]
    ladder = [*map(backend.precision, (use.quantization["precision"], *trials.search["wider"]))]
    if not (trials.aim and trials.aim < trials.share < HOPELESS and ladder[1:] and trials.left > 1):
        return None
    costs = trials.costs_of(study.observed())
    steps = ranking(costs, errors := trials.errors(study.plan), ladder)
    attempts = _bisect(trials, steps, trials.aim, _MOST_TRIALS)
    if not (tried := [*islice(attempts, 1)]):
        return None
    if tried[0][1]["share"] > _SURPRISE * trials.aim and trials.left > 1:
        errors = trials.with_hard_samples(errors, trials.with_found(mixing=tried[0][0]))
        attempts = _bisect(trials, ranking(costs, errors, ladder), trials.aim, _MOST_TRIALS - 1)
    tried += attempts
    chosen, best = _best(tried, trials.aim)
    if dynamic := _with_dynamic_layers(chosen, costs, ladder) if trials.left > 0 else None:
        other = trials.trial("mixing", trials.with_found(mixing=dynamic))
        if other["share"] <= max(trials.aim, best["share"]):
            chosen, best = dynamic, other
    if best["share"] >= trials.share:
        return None
    trials.keep(best)
    return chosen


def _bisect(
    trials: Trials, steps: list[Step], aim: float, most: int
) -> Iterator[tuple[Chosen, Trial]]:
    """Each trial says by what factor the errors are off, and so where to look next."""
    failing, meeting = 0, len(steps)
    factor = max(1.0, trials.share / max(steps[0].error, 1e-9))
    for left in range(min(most, trials.left), 0, -1):
        is_met = meeting < len(steps)
        to_win = steps[meeting].cost / steps[failing].cost - 1 if is_met else math.inf
        if meeting - failing <= 1 or to_win < _NOT_WORTH_A_TRIAL:
            return
        wanted = _SHORT_OF_THE_AIM * aim / factor
        place = bisect_left(steps, -wanted, failing + 1, meeting - 1, key=lambda it: -it.error)
        if is_met and place == meeting - 1:
            place = (failing + meeting) // 2
        elif not is_met and left == 1:
            place = meeting - 1
        chosen = {name: it for unit, it in steps[place].precisions.items() for name in unit.nodes}
        yield chosen, (trial := trials.trial("mixing", trials.with_found(mixing=chosen)))
        failing, meeting = (failing, place) if trial["share"] <= aim else (place, meeting)
        factor = max(trial["share"], 1e-9) / max(steps[place].error, 1e-9)
        if _CLOSE * aim <= trial["share"] <= aim:
            return


def _best(tried: list[tuple[Chosen, Trial]], aim: float) -> tuple[Chosen, Trial]:
    """Where none meets the aim, the cheapest of those that come about as near as any."""
    least = min(trial["share"] for _, trial in tried)
    enough = aim if least <= aim else least / _SHORT_OF_THE_AIM
    return min((it for it in tried if it[1]["share"] <= enough), key=lambda it: it[1]["cost"])


def _with_dynamic_layers(chosen: Chosen, costs: Costs, ladder: list[Precision]) -> Chosen | None:
    """A linear layer that scales its input at run time may do as well as one in float."""
    linear = [name for name in chosen if op_name(costs.unit_of[name].nodes[name]) == "linear"]
    dynamic = next((it.name for it in ladder if it.kind == "dynamic"), None)
    return chosen | dict.fromkeys(linear, dynamic) if linear and dynamic else None


def _precisions(use: Use) -> Chosen:
    found = (use.found or {}).items()
    own = ((name.rpartition("/")[2], name, precision) for name, precision in found)
    return {node: it for node, name, it in own if qualified(use.method, node) == name}


PASS = Pass(search=_search, precisions=_precisions)
