"""A precision for each layer: the cheapest choice that meets the search's aim.

A few trials find how far down the ranking to go.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice

from toolchain.catalog.backends import BACKENDS
from toolchain.catalog.backends.description import Precision
from toolchain.catalog.tasks import DETECTION
from toolchain.protocol.results import Trial
from toolchain.worker.core.calls import qualified
from toolchain.worker.graph.nodes import op_name
from toolchain.worker.passes.accuracy.costs import Costs
from toolchain.worker.passes.accuracy.errors import Errors
from toolchain.worker.passes.accuracy.ranking import (
    Error,
    Step,
    of_eight_bits,
    ranking,
)
from toolchain.worker.passes.accuracy.trials import HOPELESS, Trials
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.study import Study

Chosen = dict[str, str]  # a precision, by the node's name

_MOST_TRIALS = 6
_SURPRISE = 1.3  # times the aim, from which a first trial shows that the ranking has missed errors
_NOT_WORTH_A_TRIAL = 0.03  # of the cost
_NEARLY_FREE = 0.1  # of the cost
_CLOSE = 0.8  # of the aim; trials are too noisy to come nearer
_SHORT_OF_THE_AIM = 0.85  # so that the next trial is more likely to meet it than not
_WORTH_THE_CPU = 0.5  # of the aim, that the tensors with 16 bits have to use up
_TINY = 1e-9
_HEADROOM = 2  # for a value beyond those of calibration


def _search(study: Study, use: Use) -> Chosen | None:
    trials, backend = study.trials, BACKENDS[study.plan["backend"]]
    ladder = [*map(backend.precision, (use.quantization["precision"], *trials.search["wider"]))]
    if not (trials.aim and trials.share < HOPELESS and ladder[1:] and trials.left > 1):
        return None
    if trials.share <= trials.aim:
        gives_boxes = study.job["graphs"]["model"]["task"] == DETECTION
        return _nearly_free(trials, ladder) if gives_boxes and trials.share else None
    costs = trials.costs_of(study.observed())
    if not (tried := [*_attempts(trials, trials.aim, costs, ladder, use)]):
        return None
    chosen, best = _best(tried, trials.aim)
    chosen, best = next(_smaller(trials, tried, best, costs, ladder), (chosen, best))
    if best["share"] >= trials.share:
        return None
    trials.keep(best)
    return chosen


def _nearly_free(trials: Trials, ladder: list[Precision]) -> Chosen | None:
    """Agreement does not mind a box that is a pixel off, but mAP does.

    That error mostly comes from the last few steps, which turn distances into pixels.
    """
    costs, own = trials.costs_of(trials.study.observed()), [it for it in ladder if it.is_mixable]
    errors = [*of_eight_bits(costs, trials.errors(trials.study.plan), own)]
    first, *steps = ranking(costs, errors, own, math.inf)
    if not (cheap := [it for it in steps if it.cost <= first.cost * (1 + _NEARLY_FREE)]):
        return None
    trial = trials.trial("mixing", trials.with_found(mixing=cheap[-1].by_node))
    if trial["share"] >= trials.share:
        return None
    trials.keep(trial)
    return cheap[-1].by_node


def _attempts(
    trials: Trials, aim: float, costs: Costs, ladder: list[Precision], use: Use
) -> Iterator[tuple[Chosen, Trial]]:
    """With more bits, and then with layers on the CPU where the widest integers are too few."""
    fallback = BACKENDS[trials.study.plan["backend"]].fallback
    own = [it for it in ladder if it.is_mixable and it != fallback]

    def ranked(errors: Errors, *more: Error) -> list[Step]:
        every = [*of_eight_bits(costs, errors, own), *more]
        explained = min(1, sum(it.size for it in every) / trials.share)
        return ranking(
            costs, every, [*own, fallback] if fallback and more else own, aim * explained
        )

    steps = ranked(errors := trials.errors(trials.study.plan))
    attempts = _bisect(trials, steps, aim, _MOST_TRIALS)
    tried = [*islice(attempts, 1)]
    if tried and tried[0][1]["share"] > _SURPRISE * aim and trials.left > 1:
        errors = trials.with_hard_samples(errors, trials.with_found(mixing=tried[0][0]))
        attempts = _bisect(trials, steps := ranked(errors), aim, _MOST_TRIALS - 1)
    tried += attempts
    yield from tried
    least = min((it["share"] for _, it in tried), default=trials.share)
    if least <= aim or not fallback or fallback not in ladder or trials.left < 2:
        return
    wide = trials.wide_errors(trials.with_found(mixing=steps[-1].by_node))["tensors"]
    if (total := sum(wide.values())) > _WORTH_THE_CPU * aim:
        # A value that is rounded to zero does more harm than a gradient shows.
        sizes = {name: it * max(1, least / total) for name, it in wide.items()}
        left = (Error(it, (*costs.around[name],), fallback.name) for name, it in sizes.items())
        most = _cost_of_floats_throughout(costs, ladder, use.findings["ranges"])
        steps = [it for it in ranked(errors, *left) if it.cost < most]
        if steps and fallback.name in steps[-1].precisions.values():
            yield from _bisect(trials, steps, aim, _MOST_TRIALS)


def _cost_of_floats_throughout(
    costs: Costs, ladder: list[Precision], ranges: dict[str, list[float]]
) -> float:
    """Of a later rung of the ladder, if its floats hold every value."""
    peak = _HEADROOM * max((abs(end) for ends in ranges.values() for end in ends), default=0)
    whole = (it.name for it in ladder if not it.is_mixable and peak < it.greatest)
    return min((costs.of(dict.fromkeys(costs.units, it)) for it in whole), default=math.inf)


def _bisect(
    trials: Trials, steps: list[Step], aim: float, most: int
) -> Iterator[tuple[Chosen, Trial]]:
    """The nearest trial on each side says how the share follows the errors."""
    failing, meeting = 0, len(steps)
    shares = {failing: max(trials.share, steps[0].error)}
    for left in range(min(most, trials.left), 0, -1):
        known = [(steps[it].error, shares[it]) for it in (failing, meeting) if it in shares]
        wanted = error_for(_SHORT_OF_THE_AIM * aim, *known)
        place = bisect_left(steps, -wanted, failing + 1, meeting, key=lambda it: -it.error)
        if meeting not in shares:
            place = meeting - 1 if left == 1 else min(place, meeting - 1)
        elif steps[meeting].cost <= steps[place].cost * (1 + _NOT_WORTH_A_TRIAL):
            if steps[meeting].cost <= steps[failing].cost * (1 + _NEARLY_FREE):
                return
            place = (failing + meeting) // 2
        if place == failing:
            return
        chosen = steps[place].by_node
        yield chosen, (trial := trials.trial("mixing", trials.with_found(mixing=chosen)))
        shares[place] = trial["share"]
        failing, meeting = (failing, place) if trial["share"] <= aim else (place, meeting)
        if _CLOSE * aim <= trial["share"] <= aim:
            return


def error_for(share: float, *known: tuple[float, float]) -> float:
    """By a power law through two errors and their shares, or in proportion to one."""
    (error, its), *others = ([max(it, _TINY) for it in pair] for pair in known)
    power = math.log(others[0][0] / error) / math.log(others[0][1] / its) if others else 1
    return error * math.pow(share / its, power)


def _best(tried: list[tuple[Chosen, Trial]], aim: float) -> tuple[Chosen, Trial]:
    """Where none meets the aim, the cheapest of those that come about as near as any."""
    least = min(trial["share"] for _, trial in tried)
    enough = aim if least <= aim else least / _SHORT_OF_THE_AIM
    return min((it for it in tried if it[1]["share"] <= enough), key=lambda it: it[1]["cost"])


def _smaller(
    trials: Trials,
    tried: list[tuple[Chosen, Trial]],
    best: Trial,
    costs: Costs,
    ladder: list[Precision],
) -> Iterator[tuple[Chosen, Trial]]:
    """Plans with 8-bit weights in their wide linear layers, and about the cost of the best."""
    as_good = sorted(
        (it for it in tried if it[1]["share"] <= best["share"]), key=lambda it: it[1]["cost"]
    )
    for chosen, _ in as_good[: max(0, min(trials.left, 2))]:
        if dynamic := _with_dynamic_layers(chosen, costs, ladder):
            trial = trials.trial("mixing", trials.with_found(mixing=dynamic))
            is_cheap = trial["cost"] <= best["cost"] * (1 + _NEARLY_FREE)
            if is_cheap and trial["share"] <= max(trials.aim or 0, best["share"]):
                yield dynamic, trial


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
