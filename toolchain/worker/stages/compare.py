"""Run the float model and the quantized graph, and compare them and the file's answers."""

import copy
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from toolchain.protocol.jobs import CompareJob, Sample
from toolchain.protocol.results import CompareResult, Layer, WorstSample
from toolchain.worker.calls import Call, load_groups, qualified, save_groups
from toolchain.worker.data.samples import Samples
from toolchain.worker.errors import InputError
from toolchain.worker.graph import data_dependence
from toolchain.worker.graph.export import Methods, modules_of
from toolchain.worker.graph.output_kinds import output_kinds
from toolchain.worker.graph.quantize import convert, restore
from toolchain.worker.measure import metrics
from toolchain.worker.measure.comparisons import Comparisons, Form
from toolchain.worker.measure.layers import layers_alone, without_observers, worst_of
from toolchain.worker.measure.metrics import Outputs, Score
from toolchain.worker.measure.pictures import thumbnail
from toolchain.worker.process.context import Context
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.runners.graph import GraphRunner
from toolchain.worker.stages.set_up import backend_and_model
from toolchain.worker.user_code import find

WORST_SAMPLES = 4


def run(job: CompareJob, context: Context) -> CompareResult:
    with tempfile.TemporaryDirectory() as folder:
        forms = _Forms(job, context, Path(folder))
        comparisons = Comparisons(forms.kinds, job["slices"])
        # Helpers run the graphs. Their outputs are summed here, in the order of the samples.
        results = zip(job["samples"], fan_out(forms.answer, job["samples"], context), strict=True)
        for done, (sample, (methods, scores)) in enumerate(results, 1):
            outputs = {form: forms.read(form, sample, methods) for form in scores}
            forms.require_equal_sizes(outputs)
            comparisons.add(outputs, scores)
            forms.forget(sample)
            context.messenger.progress(done, len(job["samples"]))
    worst = [(job["samples"][at], it) for at, it in comparisons.worst_first()[:WORST_SAMPLES]]
    calls = [it.calls for it in forms.samples().each([sample for sample, _ in worst])]
    return CompareResult(
        float=comparisons.scores("float"),
        why_no_metric=next(map(str, comparisons.noted("stray")), None),
        quantized=comparisons.comparison("quantized"),
        pte=comparisons.comparison("pte"),
        lowering=comparisons.comparison("lowering"),
        layers=forms.worst_layers(calls[0]) if calls else [],
        worst_samples=[
            WorstSample(
                id=sample["id"],
                sqnr_db=figure,
                picture=None if job["data"]["is_private"] else thumbnail(each[0].inputs),
            )
            for (sample, figure), each in zip(worst, calls, strict=True)
        ],
        classes=next(iter(comparisons.noted("classes")), None),
    )


class _Forms:
    """The model in each of its forms, and where each one's answers are kept."""

    def __init__(self, job: CompareJob, context: Context, folder: Path) -> None:
        self.job, self.context, self.folder = job, context, folder
        self.graph = graph = job["calibrated"]["graph"]
        indices = (sample["index"] for sample in job["samples"])
        self.answers = dict(zip(indices, job["answers"], strict=False))
        backend, exported = backend_and_model(graph, context.work)
        self.names = {
            method: [qualified(method, name) for name in program.outputs]
            for method, program in exported.methods.items()
        }
        self.kinds = {
            name: kind
            for method, program in exported.methods.items()
            for name, kind in zip(self.names[method], output_kinds(program.module), strict=True)
        }
        modules = modules_of(exported.methods).values()
        self.sized_by_data = [op for it in modules for op in data_dependence.sized_by_data(it)]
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

    def answer(self, share: Sequence[Sample]) -> Iterator[tuple[list[str], dict[Form, Score]]]:
        """Keeps the graphs' answers. Gives the methods that were called, and each form's score."""
        metric = find(self.job["metric"], self.context.work) if self.job["metric"] else None
        for sample, (calls, label) in zip(share, self.samples().each(share), strict=True):
            for form, runner in self.runners.items():
                answers = {str(n): runner.answer(call) for n, call in enumerate(calls)}
                save_groups(answers, self._file(form, sample))
            forms: list[Form] = [*self.runners]
            if sample["index"] in self.answers:
                forms.append("pte")
            methods = [call.method for call in calls]
            last = {form: self.read(form, sample, methods)[-1] for form in forms}
            yield methods, {form: metrics.score(it, label, metric) for form, it in last.items()}

    def _file(self, form: Form, sample: Sample) -> Path:
        if form == "pte":
            return self.context.work / self.answers[sample["index"]]
        return self.folder / f"{form}-{sample['index']}"

    def read(self, form: Form, sample: Sample, methods: list[str]) -> list[Outputs]:
        saved = load_groups(self._file(form, sample))
        # A file returns the inputs that it changed in place first.
        return [
            dict(zip(names, saved[str(n)][-len(names) :], strict=True))
            for n, names in enumerate(self.names[method] for method in methods)
        ]

    def require_equal_sizes(self, outputs: dict[Form, list[Outputs]]) -> None:
        sizes = [[it.shape for call in calls for it in call.values()] for calls in outputs.values()]
        if self.sized_by_data and any(each != sizes[0] for each in sizes):
            raise InputError(data_dependence.explanation(self.sized_by_data))

    def forget(self, sample: Sample) -> None:
        for form in self.runners:
            self._file(form, sample).unlink()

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
