"""Run the float model and the quantized graph, and compare them and the file's answers."""

import copy
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch

from toolchain.protocol.jobs import CompareJob, Sample
from toolchain.protocol.results import CompareResult, Layer, Texts, WorstSample
from toolchain.protocol.signatures import sized_name
from toolchain.worker.calls import Call, qualified
from toolchain.worker.data.samples import Samples
from toolchain.worker.driving.free_run import SAMPLES_TO_SHOW, Performer
from toolchain.worker.driving.runs import Evaluation, Scripted
from toolchain.worker.errors import InputError
from toolchain.worker.graph import data_dependence
from toolchain.worker.graph.output_kinds import OutputKind, output_kinds
from toolchain.worker.graph.program import Methods, modules_of
from toolchain.worker.graph.quantize import convert, restore
from toolchain.worker.measure import metrics
from toolchain.worker.measure.closeness import sqnr_db
from toolchain.worker.measure.comparisons import Comparisons, Form
from toolchain.worker.measure.layers import layers_alone, without_observers, worst_of
from toolchain.worker.measure.metrics import Outputs, Score
from toolchain.worker.measure.pictures import thumbnail
from toolchain.worker.process.context import Context
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.runners.graph import MethodsRunner
from toolchain.worker.stages.set_up import backend_and_model
from toolchain.worker.tasks.base import TokenTask
from toolchain.worker.trees import load_tree, named_tensors, save_tree
from toolchain.worker.user_code import find

WORST_SAMPLES = 4
_NO_METHOD_FOR_A_SIZE = "the target's `sizes` lack those of the samples, which the app has to pad"


class _Answered(NamedTuple):
    judged: list[tuple[str, str]]  # the method and the tag of each call
    scores: dict[Form, Score]
    driven_db: float | None


def run(job: CompareJob, context: Context) -> CompareResult:
    with tempfile.TemporaryDirectory() as folder:
        forms, driven, texts = _Forms(job, context, Path(folder)), [], list[Texts]()
        comparisons = Comparisons(forms.kinds, job["slices"], forms.declared)
        # Helpers run the graphs. Their outputs are summed here, in the order of the samples.
        results = zip(job["samples"], fan_out(forms.answer, job["samples"], context), strict=True)
        for done, (sample, (judged, scores, driven_db)) in enumerate(results, 1):
            outputs = {form: forms.outputs(forms.read(form, sample), judged) for form in scores}
            forms.require_equal_sizes(outputs)
            comparisons.add(outputs, scores)
            driven += [] if driven_db is None else [driven_db]
            if done <= SAMPLES_TO_SHOW and "pte" in scores:
                texts += forms.texts(sample)
            forms.forget(sample)
            context.messenger.progress(done, len(job["samples"]))
    worst = [(job["samples"][at], it) for at, it in comparisons.worst_first()[:WORST_SAMPLES]]
    pictures, layers = [], None
    for scripted in forms.scripted([sample for sample, _ in worst]):
        pictures.append(thumbnail(scripted.loaded.inputs))
        layers = forms.worst_layers(scripted) if layers is None else layers
    has_no_result = len(comparisons.noted("unlisted")) == len(job["samples"])
    result = CompareResult(
        float=comparisons.scores("float"),
        why_no_metric=next(
            map(str, comparisons.noted("stray")), _NO_METHOD_FOR_A_SIZE if has_no_result else None
        ),
        quantized=comparisons.comparison("quantized"),
        pte=comparisons.comparison("pte"),
        lowering=comparisons.comparison("lowering"),
        layers=layers or [],
        worst_samples=[
            WorstSample(id=sample["id"], sqnr_db=figure, picture=picture)
            for (sample, figure), picture in zip(worst, pictures, strict=True)
        ],
        classes=next(iter(comparisons.noted("classes")), None),
    )
    if texts:
        result["texts"] = texts
    if driven:
        result["driven_db"] = round(median(driven), 2)
    return result


class _Forms:
    """The model in each of its forms, and where each one's answers are kept."""

    def __init__(self, job: CompareJob, context: Context, folder: Path) -> None:
        self.job, self.context, self.folder = job, context, folder
        self.graph = graph = job["calibrated"]["graph"]
        indices = (sample["index"] for sample in job["samples"])
        self.answers = dict(zip(indices, job["answers"], strict=False))
        backend, exported = backend_and_model(graph, context.work)
        methods, script = exported.methods, job.get("script")
        self.names = {
            method: [qualified(method, name) for name in program.outputs]
            for method, program in methods.items()
        }
        self.kinds = {
            name: kind
            for method, program in methods.items()
            for name, kind in zip(self.names[method], output_kinds(program.module), strict=False)
        }
        for method, program in methods.items():
            self.kinds |= {
                qualified(method, it): OutputKind("logits") for it in program.token_outputs
            }
        self.task = task if isinstance(task := exported.built.module, TokenTask) else None
        self.declared = {
            qualified(sized_name(method, size), name): qualified(method, name)
            for method, sizes in (script["traced"]["sizes"] if script else {}).items()
            for size in sizes
            for name in methods[sized_name(method, size)].outputs
        }
        self.evaluation = Evaluation(job["samples"], script, job.get("in_a_row", []), context.work)
        self.has_a_driver = bool(script and script["driver"])
        modules = modules_of(methods).values()
        self.sized_by_data = [op for it in modules for op in data_dependence.sized_by_data(it)]
        floats = MethodsRunner(copy.deepcopy(methods), graph["onednn"])
        self.runners: dict[Form, MethodsRunner] = {"float": floats}
        self.quantized: Methods = {}
        if graph["quantization"]["kind"] != "float":
            prepared = restore(methods, backend, job["calibrated"], None, context.work)
            self.twins = {
                name: without_observers(it.module) for name, it in prepared.methods.items()
            }
            self.quantized = convert(prepared)
            self.runners["quantized"] = MethodsRunner(self.quantized, graph["onednn"])

    def scripted(self, share: Sequence[Sample]) -> Iterator[Scripted]:
        samples = Samples(self.job["data"], self.graph["seed"], self.context)
        return self.evaluation.each(samples, share)

    def answer(self, share: Sequence[Sample]) -> Iterator[_Answered]:
        """Keeps the graphs' answers, and scores each form."""
        metric = find(self.job["metric"], self.context.work) if self.job["metric"] else None
        performer = Performer(self.job.get("script"), self.graph["seed"], self.context)
        for sample, scripted in zip(share, self.scripted(share), strict=True):
            for form, runner in self.runners.items():
                save_tree(
                    performer.perform(runner, scripted, sample["index"], shows=form == "float"),
                    self._file(form, sample),
                )
            forms: list[Form] = [*self.runners]
            if sample["index"] in self.answers:
                forms.append("pte")
            judged = [(call.method, it.tag) for it in scripted.runs for call in it.calls[it.lead :]]
            performed, label = (
                {form: self.read(form, sample) for form in forms},
                scripted.loaded.label,
            )
            if not all("result" in it for it in performed.values()):
                unscored: Score = {"unlisted": [True]} if metric or label is not None else {}
                yield _Answered(judged, dict.fromkeys(forms, unscored), None)
                continue
            results = {
                form: it["result"] if self.has_a_driver else self.outputs(it, judged)[0]
                for form, it in performed.items()
            }
            scores = {form: metrics.score(it, label, metric) for form, it in results.items()}
            if self.task:
                own = {
                    form: self.task.score(it, label, results["float"])
                    for form, it in results.items()
                }
                scores = {
                    form: scores[form] | own[form] if metric else own[form] for form in scores
                }
            is_driven = self.has_a_driver and "pte" in results
            driven_db = _agreement(results["float"], results["pte"]) if is_driven else None
            yield _Answered(judged, scores, driven_db)

    def texts(self, sample: Sample) -> list[Texts]:
        if not self.task:
            return []
        performed = (self.read("float", sample), self.read("pte", sample))
        if performed[0].keys() != performed[1].keys():  # a device wrote no text of its own
            return []
        floats, files = (self.task.text_of(it.get("shown", it["result"])) for it in performed)
        return [Texts(id=sample["id"], float=floats, pte=files)]

    def _file(self, form: Form, sample: Sample) -> Path:
        if form == "pte":
            return self.context.work / self.answers[sample["index"]]
        return self.folder / f"{form}-{sample['index']}"

    def read(self, form: Form, sample: Sample) -> dict[str, Any]:
        return load_tree(self._file(form, sample))

    def outputs(self, performed: dict[str, Any], judged: list[tuple[str, str]]) -> list[Outputs]:
        # A file returns the inputs that it changed in place first.
        return [
            {
                f"{name}[{tag}]" if tag else name: tensor
                for name, tensor in zip(names, answer[len(answer) - len(names) :], strict=True)
            }
            for (method, tag), answer in zip(judged, performed["answers"], strict=True)
            for names in [self.names[method]]
        ]

    def require_equal_sizes(self, outputs: dict[Form, list[Outputs]]) -> None:
        sizes = [[it.shape for call in calls for it in call.values()] for calls in outputs.values()]
        if self.sized_by_data and any(each != sizes[0] for each in sizes):
            raise InputError(data_dependence.explanation(self.sized_by_data))

    def forget(self, sample: Sample) -> None:
        for form in self.runners:
            self._file(form, sample).unlink()

    def worst_layers(self, scripted: Scripted) -> list[Layer]:
        """On the last call of each method."""
        last: dict[str, Call] = {}
        for each in reversed(scripted.runs) if self.quantized else ():
            last |= {it.method: it for it in self.runners["float"].whole_calls(each.calls)}
        return worst_of(
            layer
            for name, call in last.items()
            for layer in layers_alone(
                self.twins[name], self.quantized[name].module, call, self.graph["onednn"]
            )
        )


def _agreement(reference: Any, actual: Any) -> float | None:
    """The least SQNR of a result's float tensors, where they can be compared."""
    wanted, got = named_tensors(reference), named_tensors(actual)
    figures = [
        sqnr_db(tensor, got[name])
        for name, tensor in wanted.items()
        if tensor.is_floating_point() and tensor.shape == got.get(name, torch.empty(0)).shape
    ]
    return min(figures, default=None)
