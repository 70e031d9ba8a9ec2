"""Run the float model, the quantized graph and the `.pte` on the same samples, and compare."""

import copy
import os
import signal
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file

from toolchain.protocol import EvaluateJob, Result, Sample
from toolchain.worker.data.samples import Samples
from toolchain.worker.determinism import pin_torch
from toolchain.worker.graph.kernels import PinnedInterpreter
from toolchain.worker.graph.quantize import FLOAT_PRECISIONS, convert, export_for, restore
from toolchain.worker.measure import metrics
from toolchain.worker.measure.layers import without_observers, worst_layers
from toolchain.worker.measure.metrics import Row
from toolchain.worker.measure.pictures import thumbnail
from toolchain.worker.process.fan_out import HelperDied, fan_out
from toolchain.worker.process.messages import WORK
from toolchain.worker.process.task import Context
from toolchain.worker.runners.host import PteRunner
from toolchain.worker.user_code import find_function

WORST_SAMPLES = 4
# What is judged, against what.
_PAIRS = {
    "quantized": ("float", "quantized"),
    "pte": ("float", "pte"),
    "lowering": ("quantized", "pte"),
}


def run(job: EvaluateJob, context: Context) -> Result:
    pin_torch()
    with tempfile.TemporaryDirectory() as folder:
        evaluation = _Evaluation(job, context, Path(folder))
        not_run = evaluation.run_pte()
        return evaluation.compare(with_pte=not_run is None) | {"not_run": not_run}


class _Evaluation:
    def __init__(self, job: EvaluateJob, context: Context, folder: Path) -> None:
        self.job, self.context, self.folder = job, context, folder
        self.graph = job["calibrated"]["graph"]
        self.on_pte = job["samples"][: job["pte_samples"]]
        self.done = 0

    def samples(self) -> Samples:
        return Samples(self.job["data"], self.graph["seed"], self.context)

    def spread(self, work: Any, samples: Sequence[Sample]) -> Iterator[Any]:
        for value in fan_out(work, samples, self.context.processes, self.context.reporter):
            self.done += 1
            self.context.reporter.progress(self.done, len(self.on_pte) + len(self.job["samples"]))
            yield value

    def run_pte(self) -> str | None:
        """Save its outputs. Returns why it cannot run on this host, if so."""

        def work(samples: Sequence[Sample]) -> Iterator[str | None]:
            runner = None
            for sample, loaded in zip(samples, self.samples().each(samples), strict=True):
                try:
                    runner = runner or PteRunner(WORK / self.job["pte"])
                    outputs = runner(loaded.inputs)
                except RuntimeError as error:
                    yield f"{type(error).__name__}: {error}"
                    return
                tensors = {str(n): tensor.contiguous().clone() for n, tensor in enumerate(outputs)}
                save_file(tensors, self.folder / str(sample["index"]))
                yield None

        try:
            return next(filter(None, self.spread(work, self.on_pte)), None)
        except HelperDied as death:
            if os.waitstatus_to_exitcode(death.status) == -signal.SIGKILL:
                raise
            return f"while running it, {death}"

    def compare(self, with_pte: bool) -> Result:
        exported, onednn = export_for(self.graph), self.graph["onednn"]
        runners = {"float": PinnedInterpreter(copy.deepcopy(exported.module), onednn)}
        twin = None
        if self.graph["quantization"]["precision"] not in FLOAT_PRECISIONS:
            prepared = restore(exported, self.job["calibrated"], None)
            twin = without_observers(prepared)
            runners["quantized"] = PinnedInterpreter(convert(prepared), onednn)

        def work(samples: Sequence[Sample]) -> Iterator[Row]:
            metric = find_function(self.job["metric"]) if self.job["metric"] else None
            for sample, loaded in zip(samples, self.samples().each(samples), strict=True):
                tensors = {way: runner.outputs(loaded.inputs) for way, runner in runners.items()}
                if with_pte and (file := self.folder / str(sample["index"])).exists():
                    saved = load_file(file)
                    # A file returns the inputs that it changed in place first.
                    tensors["pte"] = [saved[str(n)] for n in range(len(saved))]
                    tensors["pte"] = tensors["pte"][-len(exported.outputs) :]
                outputs = {
                    way: dict(zip(exported.outputs, values, strict=True))
                    for way, values in tensors.items()
                }
                yield self.row(outputs, loaded.label, metric)

        rows = list(self.spread(work, self.job["samples"]))
        worst = self.worst(rows)
        loaded = [it.inputs for it in self.samples().each([sample for sample, _ in worst])]
        quantized = runners.get("quantized")
        return {
            "float": _scores(rows, "float"),
            "why_no_metric": next(
                (it for row in rows for it in row["scores"]["float"].get("stray", [])), None
            ),
            **{pair: _summary(rows, pair) for pair in _PAIRS},
            "layers": worst_layers(twin, quantized.module, loaded[0], onednn) if quantized else [],
            "worst_samples": [
                {"id": sample["id"], "sqnr_db": figure, "picture": thumbnail(inputs)}
                for (sample, figure), inputs in zip(worst, loaded, strict=True)
            ],
        }

    def row(self, outputs: dict[str, metrics.Outputs], label: Any, metric: Any) -> Row:
        sliced = {way: metrics.with_slices(it, self.job["slices"]) for way, it in outputs.items()}
        row: Row = {
            pair: {
                name: metrics.compare(tensor, sliced[actual][name])
                for name, tensor in sliced[reference].items()
            }
            for pair, (reference, actual) in _PAIRS.items()
            if reference in sliced and actual in sliced
        }
        return row | {
            "scores": {way: metrics.score(it, label, metric) for way, it in outputs.items()}
        }

    def worst(self, rows: list[Row]) -> list[tuple[Sample, float]]:
        pair = "pte" if "pte" in rows[0] else "quantized"
        ranked = [
            (sample, min(metrics.sqnr_db([sums]) for sums in row[pair].values()))
            for sample, row in zip(self.job["samples"], rows, strict=True)
            if pair in row
        ]
        return sorted(ranked, key=lambda entry: entry[1])[:WORST_SAMPLES]


def _scores(rows: list[Row], way: str) -> Row:
    scores = [row["scores"][way] for row in rows if row["scores"][way]]
    return {"samples": len(rows), "scored_samples": len(scores), "metrics": metrics.metrics(scores)}


def _summary(rows: list[Row], pair: str) -> Row | None:
    if not (rows := [row for row in rows if pair in row]):
        return None
    reference, actual = _PAIRS[pair]
    outputs = {name: metrics.summarize([row[pair][name] for row in rows]) for name in rows[0][pair]}
    return _scores(rows, actual) | {
        "reference_metrics": _scores(rows, reference)["metrics"],
        "sqnr_db": min(output["sqnr_db"] for output in outputs.values()),
        "outputs": outputs,
    }
