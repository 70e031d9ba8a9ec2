"""Find each activation's range, one sample at a time.

Helpers run the graph and note the minimum and maximum at every observer call, over all the calls
of a sample. Replaying those through the real observers, in sample order and then in the graph's,
gives the bits that one process would. (Folding each observer by itself does not: a concat's
observer overwrites its inputs'.)
"""

import json
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torchao.quantization.pt2e import HistogramObserver, MinMaxObserver, MovingAverageMinMaxObserver

from toolchain.protocol import RANGES_FILE
from toolchain.protocol.jobs import CalibrateJob, Sample
from toolchain.protocol.signatures import SAMPLES_WITH_EXTRA_RUNS
from toolchain.worker.core.calls import Call
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.data.samples import Samples
from toolchain.worker.driving.rehearsal import EXTREMES, Rehearsal
from toolchain.worker.driving.runs import (
    Run,
    for_a_target,
    in_a_row,
    judged_answers,
)
from toolchain.worker.graph.program import Methods
from toolchain.worker.models.building import Built
from toolchain.worker.passes.applying import APART, SENSITIVITY, Prepared, prepare
from toolchain.worker.passes.parts import Apart
from toolchain.worker.passes.sightings import Sighting, Sightings
from toolchain.worker.process.context import Context
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.runners import Runner
from toolchain.worker.runners.graph import MethodsRunner
from toolchain.worker.stages.set_up import backend_and_model

_SAMPLES_TO_CLIP = 8
_SAMPLES_FOR_SENSITIVITY = 8
_CALLS_FOR_SENSITIVITY = 8  # of each method
OBSERVERS = {
    "min-max": MinMaxObserver,
    "moving-average": MovingAverageMinMaxObserver,
    "histogram": HistogramObserver,
}


def run(job: CalibrateJob, context: Context) -> None:
    options = job["graph"]["quantization"]
    calibration, apart = _calibrated(job, context, {}), {}
    if "parts" in options["repairs"] and (apart := calibration.sightings.parts_to_keep_apart()):
        del calibration
        calibration = _calibrated(job, context, apart)
    prepared, ranges = calibration.prepared, calibration.ranges()
    ranges |= {f"{APART}{name}": factors for name, factors in apart.items()}
    if options.get("keep_at_8_bits"):
        calls = calibration.some_calls()
        measured = prepared.backend.sensitivities(prepared.methods, options, calls)
        ranges |= {f"{SENSITIVITY}{name}": [0.0, value] for name, value in measured.items()}
    (context.out / RANGES_FILE).write_text(json.dumps(ranges, indent=0) + "\n")


def _calibrated(job: CalibrateJob, context: Context, apart: Apart) -> "_Calibration":
    options = job["graph"]["quantization"]
    observer = OBSERVERS[options["observer"] or "min-max"]
    backend, exported = backend_and_model(job["graph"], context.work)
    prepared = prepare(exported.methods, backend, options, observer, None, apart)
    calibration = _Calibration(job, context, exported.built, prepared, Sightings(prepared.methods))
    if observer is HistogramObserver:
        calibration.observe_whole_tensors()
    elif options["observer"]:
        calibration.record_and_replay()
    return calibration


@dataclass(frozen=True)
class _Calibration:
    job: CalibrateJob
    context: Context
    built: Built
    prepared: Prepared
    sightings: Sightings

    @property
    def methods(self) -> Methods:
        return self.prepared.methods

    def record_and_replay(self) -> None:
        sightings, samples = self.sightings, self.job["samples"]
        runner = MethodsRunner(self.methods, self.job["graph"]["onednn"], sightings.note)

        def record(share: Sequence[Sample]) -> Iterator[tuple[list[str], list[Sighting]]]:
            for called in self._each(runner, share):
                yield called, sightings.of_the_sample()

        if self.context.processes > 2 and "traced" not in self.job["graph"]:
            for name, it in self.methods.items():  # so the helpers share the packed weights
                runner.answer(Call(name, it.example[: len(it.inputs)]))
            sightings.of_the_sample()
        called = set()
        for done, (methods, seen) in enumerate(fan_out(record, samples, self.context), 1):
            for number, ends, _ in seen:
                sightings.observers[number](torch.tensor(ends))
            sightings.add(seen)
            called.update(methods)
            self.context.messenger.progress(done, len(samples))
        self._require_all_called(called)

    def observe_whole_tensors(self) -> None:
        """A histogram needs every value, and the order in which it gets them."""

        def show(node: Node, tensor: torch.Tensor) -> None:
            if observer := self.sightings.note(node, tensor):
                observer(tensor.contiguous())

        runner, called = MethodsRunner(self.methods, self.job["graph"]["onednn"], show), set()
        for done, methods in enumerate(self._each(runner, self.job["samples"]), 1):
            self.sightings.add(self.sightings.of_the_sample())
            called.update(methods)
            self.context.messenger.progress(done, len(self.job["samples"]))
        self._require_all_called(called)

    def ranges(self) -> dict[str, list[float]]:
        """A histogram may clip outliers, but not the model's answers or what leads to a peak."""
        observers = self.prepared.range_observers()
        found = {id(it): _range_of(it) for it in observers.values()}
        if self.job["graph"]["quantization"]["observer"] == "histogram":
            found |= self.sightings.whole_ranges(of_the_tail=True)
            if self._costs_a_peak(found):
                found |= self.sightings.whole_ranges(of_the_tail=False)
        # Adding zero turns -0.0 into 0.0.
        return {name: [end + 0.0 for end in found[id(it)]] for name, it in observers.items()}

    def _costs_a_peak(self, ranges: dict[int, list[float]]) -> bool:
        def clip(node: Node, tensor: torch.Tensor) -> torch.Tensor:
            observer = self.sightings.note(node, tensor)
            return tensor.clamp(*ranges[id(observer)]) if observer else tensor

        runner = MethodsRunner(self.methods, self.job["graph"]["onednn"], clip)
        positions = self.sightings.most_unusual(_SAMPLES_TO_CLIP)
        runs = self._each(runner, [self.job["samples"][it] for it in positions])
        return any(
            self.sightings.loses_a_peak(position, self.sightings.of_the_sample())
            for position, _ in zip(positions, runs, strict=True)
        )

    def some_calls(self) -> Iterator[Call]:
        """The first calls of each method in the first samples, with the state that they meet."""
        runner = MethodsRunner(self.methods, self.job["graph"]["onednn"])
        share = self.job["samples"][:_SAMPLES_FOR_SENSITIVITY]
        for done, runs in enumerate(self._runs(share, with_extremes=False), 1):
            counts = Counter[str]()
            for call in runner.whole_calls(runs[0].calls):
                counts[call.method] += 1
                if counts[call.method] <= _CALLS_FOR_SENSITIVITY:
                    yield call
            self.context.messenger.progress(done, len(share))

    def _each(self, runner: Runner, share: Sequence[Sample]) -> Iterator[list[str]]:
        """Makes each sample's calls, and gives the methods that they reached."""
        for runs in self._runs(share, with_extremes=True):
            deque(judged_answers(runner, runs), maxlen=0)
            yield sorted({call.method for run in runs for call in run.calls})

    def _runs(self, share: Sequence[Sample], *, with_extremes: bool) -> Iterator[list[Run]]:
        graph, driver, drawn = self.job["graph"], self.job.get("driver"), self.job["samples"]
        samples, traced = (
            Samples(self.job["data"], graph["seed"], self.context),
            graph.get("traced"),
        )
        rehearsal = traced and Rehearsal(
            self.built, driver, traced["signatures"], graph["seed"], self.context
        )
        goes_in_a_row = not driver and any(it.state for it in self.methods.values())
        for sample, loaded in zip(share, samples.each(share), strict=True):
            runs = [Run([loaded.call])]
            if rehearsal:
                runs = [Run(rehearsal.calls_of(loaded.inputs, sample["index"]))]
                if with_extremes and sample in drawn[:SAMPLES_WITH_EXTRA_RUNS]:
                    runs += rehearsal.at_other_sizes(runs[0].calls, EXTREMES)
            if goes_in_a_row:
                runs[0] = in_a_row(samples, drawn, sample)
            yield for_a_target(runs, traced)

    def _require_all_called(self, called: set[str]) -> None:
        if idle := [name for name in self.methods if name not in called]:
            raise RecipeMismatch(
                f"the driver never calls {', '.join(idle)} in the {len(self.job['samples'])} "
                "calibration samples, so its ranges are unknown. Raise `data.calibration`."
            )


def _range_of(observer: Any) -> list[float]:
    ends = (observer.min_val, observer.max_val)
    if ends[0] > ends[1]:  # it only ever saw empty tensors
        return [0.0, 0.0]
    if isinstance(observer, HistogramObserver):
        ends = observer._non_linear_param_search()
    return [float(end) for end in ends]
