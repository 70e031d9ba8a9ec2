"""The calibration samples on which plans are fitted and tried, with float's answers on disk."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolchain.protocol import answers_file, calls_file
from toolchain.protocol.jobs import Sample, Search
from toolchain.worker.core.calls import Call, Run
from toolchain.worker.core.trees import load_tree, save_tree
from toolchain.worker.data.samples import Samples
from toolchain.worker.driving.runs import judged_answers, load_runs, outline_of, save_runs
from toolchain.worker.graph.work import multiply_adds
from toolchain.worker.measure.output_parts import parts_of
from toolchain.worker.measure.readings import class_label, reading_for
from toolchain.worker.measure.views import Views
from toolchain.worker.passes.accuracy.yardstick import Yardstick
from toolchain.worker.process.context import Context
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.runners.graph import MethodsRunner

if TYPE_CHECKING:
    from toolchain.worker.passes.study import Study

# The multiply-accumulates of one trial, and the samples that it has whatever they take.
_WORK, _FEWEST, _MOST_HELD_OUT, _MOST_FITTED = 2e11, 8, 48, 24
_WORK_OF_A_NODE = 1e6  # what Python's own time for an op is worth


class HeldOut:
    def __init__(self, study: "Study", search: Search, context: Context) -> None:
        self._study, self._folder = study, Path(tempfile.mkdtemp())
        methods, script = study.exported.methods(), study.job["script"]
        self.floats = MethodsRunner(methods, study.onednn)
        self.output_counts = {name: len(it.outputs) for name, it in methods.items()}
        work = {
            name: sum(multiply_adds(it) + _WORK_OF_A_NODE for it in program.module.graph.nodes)
            for name, program in methods.items()
        }
        (runs,) = study.runs(study.samples[:1], with_extremes=False)
        room = max(_FEWEST, int(_WORK / sum(work[it.method] for run in runs for it in run.calls)))
        self.is_large = room == _FEWEST
        count = min(room, _MOST_HELD_OUT, len(study.samples) // 2)
        self.tried_on = study.samples[len(study.samples) - count :]
        self.not_held_out = study.samples[: min(4 * room, len(study.samples) - count)]
        self.fitted_to = self.not_held_out[: min(room, _MOST_FITTED)]
        every = [*self.fitted_to, *self.tried_on]
        list(fan_out(self._keep, every, context))
        parts = parts_of(methods, script["traced"], study.onednn, map(self.answers, every))
        self.views = views = Views(methods, script["traced"], parts, search["slices"])
        model, task = study.job["graphs"]["model"], study.exported.built.task
        reading = reading_for(model, task, views, map(self.answers, every), bool(script["driver"]))
        floats = (views.of(self.answers(it)) for it in every)
        self.yardstick = Yardstick(floats, reading, search["gates"], task)

    def _keep(self, share: Sequence[Sample]) -> Iterator[None]:
        study, script = self._study, self._study.job["script"]
        samples = Samples(script["data"], script["seed"], study.context)
        for sample, runs in zip(share, study.runs(share, with_extremes=False), strict=True):
            save_runs(runs, self._folder / calls_file(sample["index"]))
            performed = {
                **outline_of(runs, script["traced"]),
                "answers": list(judged_answers(self.floats, runs)),
                "label": class_label(samples.load(sample["index"]).label),
            }
            save_tree(performed, self._folder / answers_file(sample["index"]))
            yield None

    def runs(self, sample: Sample) -> list[Run]:
        return load_runs(self._folder / calls_file(sample["index"]))

    def answers(self, sample: Sample) -> dict[str, Any]:
        performed: dict[str, Any] = load_tree(self._folder / answers_file(sample["index"]))
        return performed

    def some_calls(self, runs: list[Run], most: int) -> list[Call]:
        """Spread over a sample's own run, each with the state that it meets."""
        calls = runs[0].calls
        step = -(-len(calls) // most)
        firsts = {it.method: n for n, it in reversed([*enumerate(calls)])}
        whole = enumerate(self.floats.whole_calls(calls))
        return [it for n, it in whole if n % step == 0 or firsts[it.method] == n]
