"""Run the float model and the quantized graph, and compare them and the file's answers."""

import copy
from collections.abc import Iterator, Sequence

from toolchain.protocol.jobs import CompareJob, Sample
from toolchain.protocol.results import CompareResult, Layer, WorstSample
from toolchain.worker.calls import Call, load_groups, qualified
from toolchain.worker.data.samples import Samples
from toolchain.worker.graph.export import Methods, modules_of
from toolchain.worker.graph.quantize import convert, restore
from toolchain.worker.measure import rows
from toolchain.worker.measure.layers import layers_alone, without_observers, worst_of
from toolchain.worker.measure.metrics import Outputs
from toolchain.worker.measure.pictures import thumbnail
from toolchain.worker.measure.rows import Form, Row
from toolchain.worker.process.context import Context
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.runners.graph import GraphRunner
from toolchain.worker.stages.set_up import backend_and_model
from toolchain.worker.user_code import find

WORST_SAMPLES = 4


def run(job: CompareJob, context: Context) -> CompareResult:
    comparer, measured = _Comparer(job, context), []
    for row in fan_out(comparer.measure, job["samples"], context):
        measured.append(row)
        context.messenger.progress(len(measured), len(job["samples"]))
    worst = [(job["samples"][at], it) for at, it in rows.worst_first(measured)[:WORST_SAMPLES]]
    calls = [it.calls for it in comparer.samples().each([sample for sample, _ in worst])]
    return CompareResult(
        float=rows.scores(measured, "float"),
        why_no_metric=rows.why_no_metric(measured),
        quantized=rows.comparison(measured, "quantized"),
        pte=rows.comparison(measured, "pte"),
        lowering=rows.comparison(measured, "lowering"),
        layers=comparer.worst_layers(calls[0]) if calls else [],
        worst_samples=[
            WorstSample(id=sample["id"], sqnr_db=figure, picture=thumbnail(each[0].inputs))
            for (sample, figure), each in zip(worst, calls, strict=True)
        ],
    )


class _Comparer:
    def __init__(self, job: CompareJob, context: Context) -> None:
        self.job, self.context = job, context
        self.graph = graph = job["calibrated"]["graph"]
        self.answers = dict(
            zip((it["index"] for it in job["samples"]), job["answers"], strict=False)
        )
        backend, exported = backend_and_model(graph, context.work)
        self.names = {
            method: [qualified(method, name) for name in program.outputs]
            for method, program in exported.methods.items()
        }
        floats = copy.deepcopy(modules_of(exported.methods))
        self.runners: dict[Form, GraphRunner] = {"float": GraphRunner(floats, graph["onednn"])}
        self.quantized: Methods = {}
        if graph["quantization"]["kind"] != "float":
            prepared = restore(exported.methods, backend, job["calibrated"], None, context.work)
            self.twins = {
                name: without_observers(it.module) for name, it in prepared.methods.items()
            }
            self.quantized = convert(prepared)
            self.runners["quantized"] = GraphRunner(modules_of(self.quantized), graph["onednn"])

    def samples(self) -> Samples:
        return Samples(self.job["data"], self.graph["seed"], self.context)

    def measure(self, share: Sequence[Sample]) -> Iterator[Row]:
        metric = find(self.job["metric"], self.context.work) if self.job["metric"] else None
        for sample, loaded in zip(share, self.samples().each(share), strict=True):
            outputs = self.outputs(sample, loaded.calls)
            yield rows.measure(outputs, self.job["slices"], loaded.label, metric)

    def outputs(self, sample: Sample, calls: list[Call]) -> dict[Form, list[Outputs]]:
        answers = {form: [it.answer(call) for call in calls] for form, it in self.runners.items()}
        if file := self.answers.get(sample["index"]):
            saved = load_groups(self.context.work / file)
            # A file returns the inputs that it changed in place first.
            answers["pte"] = [
                list(saved[str(n)][-len(self.names[call.method]) :]) for n, call in enumerate(calls)
            ]
        return {
            form: [
                dict(zip(self.names[call.method], tensors, strict=True))
                for call, tensors in zip(calls, each, strict=True)
            ]
            for form, each in answers.items()
        }

    def worst_layers(self, calls: list[Call]) -> list[Layer]:
        """On the last call of each method."""
        last = {call.method: call for call in calls if call.method in self.quantized}
        return worst_of(
            layer
            for name, call in last.items()
            for layer in layers_alone(
                self.twins[name], self.quantized[name].module, call, self.graph["onednn"]
            )
        )
