"""Find each activation's range, one sample at a time.

Helpers run the graph and note the minimum and maximum at every observer call, over all the calls
of a sample. Replaying those through the real observers, in sample order and then in the graph's,
gives the bits that one process would. (Folding each observer by itself does not: a concat's
observer overwrites its inputs'.)
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import HistogramObserver, MinMaxObserver, MovingAverageMinMaxObserver

from toolchain.protocol.jobs import Plan, Sample
from toolchain.worker.core.calls import qualified
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.driving.runs import judged_answers
from toolchain.worker.graph.observers import has_range, observer_calls, watched
from toolchain.worker.graph.program import Program
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.range_room import with_room
from toolchain.worker.passes.sightings import Sighting, Sightings
from toolchain.worker.passes.study import Study
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.runners import Runner
from toolchain.worker.runners.graph import MethodsRunner

_SAMPLES_TO_CLIP = 8
_Key = TypeVar("_Key")
OBSERVERS = {
    "min-max": MinMaxObserver,
    "moving-average": MovingAverageMinMaxObserver,
    "histogram": HistogramObserver,
}


class Calibration:
    def __init__(self, study: Study, plan: Plan | None = None) -> None:
        self._study = study
        self._observer = OBSERVERS[study.plan["quantization"]["observer"] or "min-max"]
        self.methods = study.quantizing(plan).observe(self._observer).methods
        study.let_go_of_the_model()
        self.sightings = Sightings(self.methods)
        each = self._shown() if self._observer is HistogramObserver else self._replayed()
        called = {method for methods in each for method in methods}
        if idle := [name for name in self.methods if name not in called]:
            raise RecipeMismatch(
                f"the driver never calls {', '.join(idle)} in the {len(study.samples)} "
                "calibration samples, so its ranges are unknown. Raise `data.calibration`."
            )

    def _replayed(self) -> Iterator[list[str]]:
        sightings, study = self.sightings, self._study
        runner = MethodsRunner(self.methods, study.onednn, sightings.note).shared_by_forks()

        def record(share: Sequence[Sample]) -> Iterator[tuple[list[str], list[Sighting]]]:
            for called in self._each(runner, share):
                yield called, sightings.of_the_sample()

        for methods, seen in fan_out(record, study.samples, study.context):
            for number, ends, _ in seen:
                sightings.observers[number](torch.tensor(ends))
            sightings.add(seen)
            yield methods

    def _shown(self) -> Iterator[list[str]]:
        """A histogram needs every value, and the order in which it gets them."""

        def show(node: Node, tensor: torch.Tensor) -> None:
            if observer := self.sightings.note(node, tensor):
                observer(tensor.contiguous())

        runner = MethodsRunner(self.methods, self._study.onednn, show)
        for done, methods in enumerate(self._each(runner, self._study.samples), 1):
            self._study.context.messenger.progress(done, len(self._study.samples))
            self.sightings.add(self.sightings.of_the_sample())
            yield methods

    def ranges(self) -> dict[str, list[float]]:
        """A histogram may clip outliers, but not the model's answers or what leads to a peak."""
        calls = [it for name, each in self.methods.items() for it in named_calls(name, each.module)]
        found = {id(it): _range_of(it) for it in {it for _, it in calls}}
        if self._observer is HistogramObserver:
            found |= self.sightings.whole_ranges(of_the_tail=True)
            if self._costs_a_peak(found):
                found |= self.sightings.whole_ranges(of_the_tail=False)
        elif self._observer is MinMaxObserver:
            # A concat's observer also overwrites one that its input shares with a larger tensor.
            whole = self.sightings.whole_ranges(of_the_tail=False)
            found = _joined([*found.items(), *whole.items()])
        seen = _joined((name, found[id(it)]) for name, it in calls)
        return with_room(seen, self.methods, len(self._study.samples))

    def _costs_a_peak(self, ranges: dict[int, list[float]]) -> bool:
        def clip(node: Node, tensor: torch.Tensor) -> torch.Tensor:
            observer = self.sightings.note(node, tensor)
            return tensor.clamp(*ranges[id(observer)]) if observer else tensor

        runner = MethodsRunner(self.methods, self._study.onednn, clip)
        positions = self.sightings.most_unusual(_SAMPLES_TO_CLIP)
        runs = self._each(runner, [self._study.samples[it] for it in positions])
        return any(
            self.sightings.loses_a_peak(position, self.sightings.of_the_sample())
            for position, _ in zip(positions, runs, strict=True)
        )

    def _each(self, runner: Runner, share: Sequence[Sample]) -> Iterator[list[str]]:
        """Makes each sample's calls, and gives the methods that they reached."""
        for runs in self._study.runs(share, with_extremes=True):
            deque(judged_answers(runner, runs), maxlen=0)
            yield sorted({call.method for run in runs for call in run.calls})


def has_rare_events(study: Study) -> bool:
    """In the answers to any calibration sample. The few that a trial has may lack them."""
    are_there = study.journal.once(
        "rare events", lambda: max(study.once(Calibration).sightings.excesses()) > 1
    )
    study.forget()  # the calibration's copy of the weights, since trials make their own
    return are_there


def named_calls(method: str, module: GraphModule) -> Iterator[tuple[str, Any]]:
    """Each call of an observer that has one range, by the tensor that it watches.

    Which tensors share an observer depends on the layers' precisions, and their names do not.
    """
    for node, observer in observer_calls(module):
        if has_range(observer):
            yield qualified(method, watched(node).name), observer


def _joined(ranges: Iterable[tuple[_Key, list[float]]]) -> dict[_Key, list[float]]:
    found: dict[_Key, list[float]] = {}
    for key, (low, high) in ranges:
        least, most = found.get(key, (low, high))
        found[key] = [min(low, least) + 0.0, max(high, most) + 0.0]  # which turns -0.0 into 0.0
    return found


def _set_ranges(program: Program, use: Use) -> None:
    calls = named_calls(use.method, program.module) if use.found else ()
    for observer, ends in _joined((it, use.found[name]) for name, it in calls).items():
        observer.min_val, observer.max_val = map(torch.tensor, ends)


def _range_of(observer: Any) -> list[float]:
    ends = (observer.min_val, observer.max_val)
    if ends[0] > ends[1]:  # it only ever saw empty tensors
        return [0.0, 0.0]
    if isinstance(observer, HistogramObserver):
        ends = observer._non_linear_param_search()
    return [float(end) for end in ends]


PASS = Pass(search=lambda study, _: study.once(Calibration).ranges(), on_calibrated=_set_ranges)
