"""The model in each of its forms: the user's module, the quantized graph and the file."""

import json
from collections.abc import Iterator, Sequence
from pkgutil import resolve_name
from typing import Any

from toolchain.catalog.metrics import METRICS, OF_THE_USER
from toolchain.catalog.tasks import UNSTATED, task_named
from toolchain.protocol.jobs import CompareJob, Plan, Sample
from toolchain.protocol.results import Layer, ReferenceResult, Texts
from toolchain.worker.backends.base import Backend
from toolchain.worker.core.calls import Call, Inputs, signature
from toolchain.worker.core.errors import BackendFault, InputError
from toolchain.worker.core.trees import load_tree
from toolchain.worker.core.user_code import find
from toolchain.worker.data.samples import Loaded
from toolchain.worker.driving.runs import Evaluation, Scripted, judged_answers
from toolchain.worker.export import data_dependence
from toolchain.worker.export.stored import Exported
from toolchain.worker.graph.program import copied, modules_of
from toolchain.worker.measure.closeness import SQNR_LIMIT, Tally
from toolchain.worker.measure.comparisons import Form, Scored
from toolchain.worker.measure.drift import driven_db
from toolchain.worker.measure.views import View, Views
from toolchain.worker.metrics.base import Answer, Metric, OfTheUser
from toolchain.worker.metrics.boxes import Agreement, strays
from toolchain.worker.metrics.regret import Regret, classes_in
from toolchain.worker.metrics.totals import score
from toolchain.worker.models.boxes import Detections
from toolchain.worker.passes.applying import Quantizing
from toolchain.worker.process.context import Context
from toolchain.worker.runners.graph import MethodsRunner
from toolchain.worker.search.layers import layers_alone, without_observers


class Forms:
    """Earlier stages have kept the answers of each."""

    def __init__(self, job: CompareJob, context: Context) -> None:
        self._job, self._context, self._onednn = job, context, job["graphs"]["onednn"]
        exported, script = Exported(job["graphs"], context.work), job["script"]
        self._methods = methods = exported.methods()
        self._task = exported.built.task
        self.reference: ReferenceResult = json.loads((context.work / job["reference"]).read_text())
        self._views = Views(methods, script["traced"], self.reference["parts"], job["slices"])
        self._described = task_named(job["graphs"]["model"]["task"], self._task.about.layout)
        # Without a task the metrics are guesses, which a stated one replaces.
        names = () if job["metric"] and self._described is UNSTATED else self._described.metrics
        self.metrics = {it: self._metric(it) for it in filter(None, (job["metric"], *names))}
        self.evaluation = Evaluation(script, job["samples"], context)
        self._has_a_driver = bool(script["driver"])
        modules = modules_of(methods).values()
        self._sized_by_data = [op for it in modules for op in data_dependence.sized_by_data(it)]
        self._exported = MethodsRunner(methods, self._onednn)
        indices = [sample["index"] for sample in job["samples"]]
        files: dict[Form, list[str]] = {
            "float": job["references"],
            "quantized": job["simulated"],
            "pte": job["answers"],
        }
        self._files = {
            form: {index: context.work / it for index, it in zip(indices, names, strict=False)}
            for form, names in files.items()
            if names
        }

    def _metric(self, name: str) -> Metric:
        if name == OF_THE_USER.name and (code := self._job["users_metric"]):
            return OfTheUser(find(code, self._context.work))
        metric: Metric = resolve_name(METRICS[name].worker)()
        return metric

    def _read(self, sample: Sample) -> dict[Form, dict[str, Any]]:
        """The quantized graph may have answered only the first few."""
        files = {form: it.get(sample["index"]) for form, it in self._files.items()}
        return {form: load_tree(file) for form, file in files.items() if file}

    def score(self, share: Sequence[Sample]) -> Iterator[dict[Form, Scored]]:
        for sample, scripted in zip(share, self.evaluation.each(share), strict=True):
            yield self._scored(self._read(sample), scripted.loaded)

    def _scored(self, performed: dict[Form, Any], loaded: Loaded) -> dict[Form, Scored]:
        if not all("result" in it for it in performed.values()):
            is_missed = bool(self._job["metric"]) or loaded.label is not None
            return dict.fromkeys(performed, Scored(lacks_a_result=is_missed))
        results = {form: self._result(it) for form, it in performed.items()}
        scored = {}
        for form, result in results.items():
            answer = Answer(result, loaded.label, results["float"], self._task, loaded.inputs)
            scored[form] = own = Scored(score(self.metrics, answer))
            if self._task.token_outputs:  # KL stands for the rest
                continue
            if form == "float":
                scored[form] = own._replace(
                    classes=classes_in(result, self._described.scores_classes)
                )
            else:
                drift = (
                    driven_db(performed["float"], performed[form]) if self._has_a_driver else None
                )
                if photo := Agreement().observe(answer):
                    scored[form] = own._replace(
                        driven_db=drift, agreement=photo, strays=strays(answer)
                    )
                else:
                    scored[form] = Scored(own.score, Regret().observe(answer), drift)
        return scored

    def _result(self, performed: dict[str, Any]) -> Any:
        return performed["result"] if self._has_a_driver else next(self._views.calls(performed))[1]

    def detections(self, sample: Sample, inputs: Inputs) -> list[Detections]:
        """The module's, and those of the last form that has answered."""
        forms = [*self._read(sample).values()] if self._described.reading == "detections" else []
        results = (self._result(it) for it in (*forms[:1], *forms[-1:]) if "result" in it)
        return [*filter(None, (self._task.detections(it, inputs) for it in results))]

    def views(self, sample: Sample) -> dict[Form, dict[str, View]]:
        performed = self._read(sample)
        for form, each in performed.items():
            self._require_alike(performed["float"], each, is_the_file=form == "pte")
        views, reference = self._views, performed["float"]
        return {
            form: views.of(it if it is reference else views.reordered(reference, it))
            for form, it in performed.items()
        }

    def _require_alike(self, reference: Any, actual: Any, *, is_the_file: bool) -> None:
        calls = zip(self._views.calls(reference), self._views.calls(actual), strict=True)
        for (_, wanted), (_, got) in calls:
            for name, tensor in wanted.items():
                if self._sized_by_data and tensor.shape != got[name].shape:
                    raise InputError(data_dependence.explanation(self._sized_by_data))
                if is_the_file and (own := signature((tensor,))) != (
                    its := signature((got[name],))
                ):
                    raise BackendFault(
                        f"output {name} is {own} in the model, and {its} in the file"
                    )

    def texts(self, sample: Sample) -> list[Texts]:
        if not self._described.gives_text or "pte" not in self._files:
            return []
        floats, files = (load_tree(self._files[it][sample["index"]]) for it in ("float", "pte"))
        if floats.keys() - {"label"} != files.keys() or "result" not in files:
            return []  # a device wrote no text of its own, or no method has the sample's size
        floats, files = (
            self._task.text_of(it.get("shown", self._result(it))) for it in (floats, files)
        )
        return [] if floats is None else [Texts(id=sample["id"], float=floats, pte=str(files))]

    def export_db(self, sample: Sample, scripted: Scripted) -> float:
        """The exported graph, still in float, against the module."""
        reference = load_tree(self._files["float"][sample["index"]])
        answers = list(judged_answers(self._exported, scripted.runs))
        wanted, got = (self._views.of(it) for it in (reference, reference | {"answers": answers}))
        tallies = {name: Tally(view.kind) for name, view in wanted.items()}
        figures = (
            tally.add(wanted[name].tensors, got[name].tensors)
            for name, tally in tallies.items()
            if tally.is_of_values and wanted[name].tensors[0].is_floating_point()
        )
        return min(figures, default=SQNR_LIMIT)

    def layers(self, scripted: Scripted, backend: Backend, plan: Plan) -> list[Layer]:
        """On the last call of each method."""
        if "quantized" not in self._files:
            return []
        prepared = Quantizing(copied(self._methods), backend, plan).observe().calibrate()
        twins = {name: without_observers(it.module) for name, it in prepared.methods.items()}
        quantized, last = prepared.convert().methods, dict[str, Call]()
        for each in reversed(scripted.runs):
            last |= {it.method: it for it in self._exported.whole_calls(each.calls)}
        return [
            layer
            for name, call in last.items()
            for layer in layers_alone(twins[name], quantized[name].module, call, self._onednn)
        ]
