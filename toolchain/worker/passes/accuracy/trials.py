"""Trying plans on the quantized graph, and keeping a pass only where it helps.

Every measurement goes through the journal, and counts towards a limit whether it is there or not.
So a search that was interrupted ends just as one that was not.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import torch

from toolchain.catalog.backends import BACKENDS
from toolchain.protocol import digest
from toolchain.protocol.jobs import Plan, Sample
from toolchain.protocol.results import SearchRecord, Trial
from toolchain.worker.core.calls import Call, Run, qualified
from toolchain.worker.core.errors import BackendFault
from toolchain.worker.driving.runs import judged_answers, outline_of
from toolchain.worker.graph.program import modules_of
from toolchain.worker.graph.work import multiply_adds, wide_share
from toolchain.worker.passes.accuracy.costs import Costs
from toolchain.worker.passes.accuracy.errors import (
    NARROW,
    WIDE,
    Errors,
    Probed,
    Prober,
    listed,
    mean_of,
    total_of,
)
from toolchain.worker.passes.accuracy.held_out import HeldOut
from toolchain.worker.passes.applying import Quantizing
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.process.system import release_memory
from toolchain.worker.runners.graph import MethodsRunner

if TYPE_CHECKING:
    from toolchain.worker.passes.study import Study

HOPELESS = 1e9  # the share of a plan that cannot be run, or gives NaN
_FEWEST_SAMPLES, _FEWEST_TELLING = 4, 5
# A share that no pass is tried for. A large model's passes take minutes and gigabytes.
_NEGLIGIBLE, _GOOD_FOR_A_LARGE_MODEL = 0.1, 0.6
_NOISE = 1.25  # a trial's share may be off by this factor, since rounding errors fall at random
_LUCK = 2  # the same far over the aim, where a few tensors decide that will get more bits anyway
_RUINED = 10  # from this share on, the outputs no longer show how much is wrong
FAR_OVER = 2  # a share that the passes which cost nothing rarely make up for
_KEPT_FOR_MIXING = 8  # trials
_PROBED_CALLS, _PROBED_HELD_OUT = 8, 12
_HARD_SHARE = 1 / 6  # of the held-out samples
_STATE_DB = 20  # what a call may do to the state that later calls meet

_Value = TypeVar("_Value")


class _Outcome(NamedTuple):
    share: float
    cost: float = 0
    wide_share: float = 0
    hard: Sequence[int] = ()  # the places of the samples that do worst
    telling_samples: float = 0  # as many as would give the share if they were all alike


class Trials:
    def __init__(self, study: "Study") -> None:
        search = study.job["search"]
        assert search
        self.study, self.search, self.aim = study, search, study.job["aim"]
        self._context, self._measured = study.context, set[str]()
        self._trials: dict[str, Trial] = {}
        self._first_cost, self._counts, self._good_enough = 0.0, [0, 0], _NEGLIGIBLE
        if len(study.samples) >= _FEWEST_SAMPLES:
            self._counts, self._good_enough = self.measure("samples", self._look_at_the_samples)
        if any(self._counts):
            self.keep(self.trial("start", study.plan))
            self._start = self._outcome(study.plan)

    @cached_property
    def samples(self) -> HeldOut:
        return HeldOut(self.study, self.search, self.study.context)

    def _look_at_the_samples(self) -> tuple[list[int], float]:
        samples = self.samples
        counts = [len(samples.fitted_to), len(samples.tried_on)]
        good_enough = _GOOD_FOR_A_LARGE_MODEL if samples.is_large else _NEGLIGIBLE
        return [0, 0] if samples.yardstick.is_blind else counts, good_enough

    @property
    def record(self) -> SearchRecord:
        (fitted, held_out), trials = self._counts, [*self._trials.values()]
        return SearchRecord(aim=self.aim, fitted=fitted, held_out=held_out, trials=trials)

    @property
    def share(self) -> float:
        """Of the plan as it stands."""
        return next((it["share"] for it in reversed(self._trials.values()) if it["is_kept"]), 0.0)

    @property
    def left(self) -> int:
        return self.search["most_trials"] - len(self._measured)

    @property
    def has_more_to_win(self) -> bool:
        has_room = self.left > (_KEPT_FOR_MIXING if self.aim else 0)
        if not (has_room and min(self._good_enough, self.aim or math.inf) < self.share < HOPELESS):
            return False
        # A share that is a few near ties is chance, and only an aim makes that worth a try.
        is_chance = self._start.telling_samples < min(_FEWEST_TELLING, 0.75 * self._counts[1])
        return bool(self.aim) or self.share >= _RUINED or not is_chance

    @property
    def hopeless_error(self) -> float:
        """A tensor with more will get more bits, so it hardly matters by how much it is over."""
        return FAR_OVER if self.aim else math.inf

    def measure(self, question: object, answer: Callable[[], _Value]) -> _Value:
        """One piece of work. Of its progress the user sees how many are done."""
        standing = min(len(self._measured), most := self.search["most_trials"])
        messenger = self._context.messenger.standing_at(standing, most)
        self.study.context = replace(self._context, messenger=messenger)
        self._measured.add(digest(question))
        return self.study.journal.once(question, answer)

    def with_found(self, **found: Any) -> Plan:
        plan = copy.deepcopy(self.study.plan)
        for planned in plan["passes"]:
            if planned["name"] in found:
                planned["found"] = found[planned["name"]]
        return plan

    def trial(self, step: str, plan: Plan) -> Trial:
        share, cost, wide, *_ = self._outcome(plan)
        self._first_cost = self._first_cost or cost or 1
        cost = round(cost / self._first_cost, 4)
        trial = Trial(step=step, share=share, cost=cost, wide_share=wide, is_kept=False)
        return self._trials.setdefault(digest(_said_by(plan)), trial)

    def _outcome(self, plan: Plan) -> _Outcome:
        return _Outcome(*self.measure(["trial", _said_by(plan)], partial(self._run, plan)))

    def keep(self, trial: Trial) -> None:
        trial["is_kept"] = True

    def lowers_the_share(self, step: str, plan: Plan) -> bool:
        """For a change that only a trial can judge."""
        before, trial = self.share, self.trial(step, plan)
        trial["is_kept"] = trial["share"] < min(before / _NOISE, _RUINED)
        return trial["is_kept"]

    def does_no_harm(self, step: str, plan: Plan) -> bool:
        """For a change whose parts have each been judged, to a plan that is far over the aim."""
        before, trial = self.share, self.trial(step, plan)
        trial["is_kept"] = trial["share"] < min(before * _LUCK, HOPELESS)
        return trial["is_kept"]

    def helps(
        self, step: str, plan: Plan, part: Literal["tensors", "weights"] | None = None
    ) -> bool:
        """Where a trial cannot tell, the errors that the gradient finds on its samples do."""
        before, trial = self.share, self.trial(step, plan)
        is_telling = min(before, trial["share"]) < _RUINED or trial["share"] == HOPELESS
        noise = _LUCK if before > self.hopeless_error else _NOISE
        if is_telling and not before / _NOISE < trial["share"] < before * noise:
            helps = trial["share"] < before
        elif before <= (self.aim or _RUINED):  # so small a gain is not worth two backward passes
            helps = False
        else:
            each = map(self.held_out_errors, (plan, self.study.plan))
            after, now = (total_of(it, part, self.hopeless_error) for it in each)
            helps = after < now
        trial["is_kept"] = helps
        return helps

    def errors(self, plan: Plan) -> Errors:
        return self.measure(["errors", _said_by(plan)], partial(self._probe, plan))

    def wide_errors(self, plan: Plan) -> Errors:
        """Of the tensors with 16 bits too."""
        return self.measure(["wide errors", _said_by(plan)], partial(self._probe, plan, None, WIDE))

    def held_out_errors(self, plan: Plan) -> Errors:
        return self._errors_at(plan, [*range(_PROBED_HELD_OUT)])

    def with_hard_samples(self, errors: Errors, tried: Plan) -> Errors:
        """Adds what goes wrong on the samples that did worst in a trial."""
        hard = self._errors_at(self.study.plan, [*self._outcome(tried).hard])
        summed = copy.deepcopy(errors)
        for part in ("tensors", "weights"):
            for name, error in hard[part].items():
                summed[part][name] = summed[part].get(name, 0) + _HARD_SHARE * error
        return summed

    def _errors_at(self, plan: Plan, places: list[int]) -> Errors:
        return self.measure(["errors", _said_by(plan), places], partial(self._probe, plan, places))

    def calibrated(self, plan: Plan) -> Quantizing:
        release_memory()  # the last plan's graphs refer to themselves, and hold their weights
        return self.study.quantizing(plan).observe().calibrate()

    def costs_of(self, observed: Quantizing) -> Costs:
        plan = observed.plan
        return Costs(observed.methods, BACKENDS[plan["backend"]], plan["quantization"]["precision"])

    def _run(self, plan: Plan) -> _Outcome:
        samples = self.samples
        try:
            costs = self.costs_of(prepared := self.calibrated(plan))
            precisions = {
                costs.unit_of[qualified(method, node.name)]: precision
                for method, program in prepared.methods.items()
                for overrides in [prepared.overrides(method)]
                # A dynamic layer shares its unit with views in float, and has the last word.
                for node in sorted(program.module.graph.nodes, key=multiply_adds)
                if node.op == "call_function" and (precision := overrides.precision_of(node))
            }
            cost, methods = costs.of(precisions), prepared.convert().methods
        except BackendFault:
            return _Outcome(HOPELESS)
        runner = MethodsRunner(methods, self.study.onednn).shared_by_forks()

        def shares(some: Sequence[Sample]) -> Iterator[list[tuple[str, float]]]:
            for sample in some:
                wanted, views = samples.answers(sample), samples.views
                got = wanted | {"answers": list(judged_answers(runner, samples.runs(sample)))}
                errors = samples.yardstick.errors(
                    views.of(wanted), views.of(views.reordered(wanted, got))
                )
                yield [(name, _squared(it)) for name, it in errors]

        by_gate, by_sample = defaultdict[str, list[float]](list), []
        for each in fan_out(shares, samples.tried_on, self.study.context):
            by_sample.append(sum(share for _, share in each))
            for name, share in each:
                by_gate[name].append(share)
        share = float(f"{max(map(fmean, by_gate.values()), default=0):.4g}")
        places = sorted(range(len(by_sample)), key=lambda it: -by_sample[it])
        hard = sorted(places[: math.ceil(_HARD_SHARE * len(places))])
        telling = sum(by_sample) ** 2 / (sum(it * it for it in by_sample) or 1)
        return _Outcome(share, cost, wide_share(modules_of(methods).values()), hard, telling)

    def weighed(self, call: Call, results: list[torch.Tensor]) -> Iterator[torch.Tensor]:
        """The squared changes of what it gives add up to the call's share."""
        samples, count = self.samples, self.samples.output_counts[call.method]
        outline = outline_of([Run([call])], self.study.job["script"]["traced"])
        wanted, got = (
            samples.views.of(outline | {"answers": [it[:count]]})
            for it in ([it.detach() for it in results], results)
        )
        yield from (error for _, error in samples.yardstick.errors(wanted, got))
        for state in (it for it in results[count:] if it.requires_grad):
            yield state * 10 ** (_STATE_DB / 20) / (float(state.detach().norm()) or 1)

    def _probe(self, plan: Plan, places: list[int] | None = None, levels: int = NARROW) -> Errors:
        samples, methods = self.samples, self.calibrated(plan).methods

        def probe(some: Sequence[Sample]) -> Iterator[Probed]:
            for sample in some:
                calls = samples.some_calls(samples.runs(sample), _PROBED_CALLS)
                yield prober.errors(calls, sample["index"])

        prober = Prober(methods, self.study.onednn, self.weighed, levels)
        held_out = [it for n, it in enumerate(samples.tried_on) if n in (places or ())]
        return listed(mean_of(fan_out(probe, held_out or samples.fitted_to, self.study.context)))


def _squared(error: torch.Tensor) -> float:
    return min(HOPELESS, float(error.double().square().sum().nan_to_num(HOPELESS)))


def _said_by(plan: Plan) -> object:
    """A pass that has found nothing counts as one that has not searched."""
    return [[it["name"], it["found"]] for it in plan["passes"] if it.get("found")]
