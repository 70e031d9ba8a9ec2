"""The model in each of its forms: the user's module, the quantized graph and the file."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from toolchain.catalog.metrics import METRICS, OF_THE_USER
from toolchain.catalog.tasks import TASKS, UNSTATED
from toolchain.protocol.jobs import CompareJob, Plan, Sample
from toolchain.protocol.results import Layer, ReferenceResult, Texts
from toolchain.worker.backends.base import Backend
from toolchain.worker.core.calls import Call, signature
from toolchain.worker.core.errors import BackendFault, InputError
from toolchain.worker.core.trees import load_tree, save_tree
from toolchain.worker.core.user_code import find
from toolchain.worker.driving.free_run import Performer
from toolchain.worker.driving.runs import Evaluation, Scripted, judged_answers
from toolchain.worker.export import data_dependence
from toolchain.worker.export.stored import Exported
from toolchain.worker.graph.program import Methods, modules_of
from toolchain.worker.measure.closeness import SQNR_LIMIT, Tally
from toolchain.worker.measure.comparisons import Form, Scored
from toolchain.worker.measure.drift import driven_db
from toolchain.worker.measure.views import View, Views
from toolchain.worker.metrics.base import Answer, Metric, OfTheUser
from toolchain.worker.metrics.regret import Regret, classes_in
from toolchain.worker.metrics.totals import score
from toolchain.worker.passes.applying import Quantizing
from toolchain.worker.process.context import Context
from toolchain.worker.runners.graph import MethodsRunner
from toolchain.worker.search.layers import layers_alone, without_observers, worst_of


class Forms:
    """Earlier stages have kept the answers of the module and the file. The graph runs here."""

    def __init__(
        self, job: CompareJob, context: Context, backend: Backend, plan: Plan, folder: Path
    ) -> None:
        self._job, self._context, self._onednn = job, context, job["graphs"]["onednn"]
        exported, script = Exported(job["graphs"], context.work), job["script"]
        methods, self._task = exported.methods(), exported.built.task
        self.reference: ReferenceResult = json.loads((context.work / job["reference"]).read_text())
        self._views = Views(methods, script["traced"], self.reference["parts"], job["slices"])
        self._described = TASKS.get(job["graphs"]["model"]["task"], UNSTATED)
        # Without a task the metrics are guesses, which a stated one replaces.
        names = () if job["metric"] and self._described is UNSTATED else self._described.metrics
        self.metrics = {it: self._metric(it) for it in filter(None, (job["metric"], *names))}
        self.evaluation = Evaluation(script, job["samples"], context)
        self._has_a_driver = bool(script["driver"])
        modules = modules_of(methods).values()
        self._sized_by_data = [op for it in modules for op in data_dependence.sized_by_data(it)]
        self._exported = MethodsRunner(methods, self._onednn)
        indices = [sample["index"] for sample in job["samples"]]
        files: dict[Form, list[Path]] = {"float": [context.work / it for it in job["references"]]}
        self._quantized: Methods = {}
        if plan["quantization"]["kind"] != "float":
            prepared = Quantizing(exported.methods(), backend, plan).observe().calibrate()
            self._twins = {
                name: without_observers(it.module) for name, it in prepared.methods.items()
            }
            self._quantized = prepared.convert().methods
            files["quantized"] = [folder / str(index) for index in indices]
        self._graph = MethodsRunner(self._quantized, self._onednn).shared_by_forks()
        if job["answers"]:
            files["pte"] = [context.work / it for it in job["answers"]]
        self._files = {form: dict(zip(indices, it, strict=True)) for form, it in files.items()}

    def _metric(self, name: str) -> Metric:
        if name == OF_THE_USER.name and (code := self._job["users_metric"]):
            return OfTheUser(find(code, self._context.work))
        metric: Metric = resolve_name(METRICS[name].worker)()
        return metric

    def _read(self, sample: Sample) -> dict[Form, dict[str, Any]]:
        return {form: load_tree(files[sample["index"]]) for form, files in self._files.items()}

    def score(self, share: Sequence[Sample]) -> Iterator[dict[Form, Scored]]:
        """Keeps the quantized graph's answers, until `take_views`."""
        performer = Performer(self._job["script"], self._context)
        for sample, scripted in zip(share, self.evaluation.each(share), strict=True):
            if self._quantized:
                answers = performer.perform(self._graph, scripted, shows=False)
                save_tree(answers, self._files["quantized"][sample["index"]])
            yield self._scored(self._read(sample), scripted.loaded.label)

    def _scored(self, performed: dict[Form, Any], label: Any) -> dict[Form, Scored]:
        if not all("result" in it for it in performed.values()):
            is_missed = bool(self._job["metric"]) or label is not None
            return dict.fromkeys(performed, Scored(lacks_a_result=is_missed))
        results = {
            form: it["result"] if self._has_a_driver else next(self._views.calls(it))[1]
            for form, it in performed.items()
        }
        scored = {}
        for form, result in results.items():
            answer = Answer(result, label, results["float"], self._task)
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
                scored[form] = Scored(own.score, Regret().observe(answer), drift)
        return scored

    def take_views(self, sample: Sample) -> dict[Form, dict[str, View]]:
        performed = self._read(sample)
        if self._quantized:
            self._files["quantized"][sample["index"]].unlink()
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
        if not self._task.token_outputs or "pte" not in self._files:
            return []
        floats, files = (load_tree(self._files[it][sample["index"]]) for it in ("float", "pte"))
        if floats.keys() != files.keys():  # a device wrote no text of its own
            return []
        floats, files = (
            self._task.text_of(it.get("shown", it["result"])) for it in (floats, files)
        )
        return [Texts(id=sample["id"], float=str(floats), pte=str(files))]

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

    def worst_layers(self, scripted: Scripted) -> list[Layer]:
        """On the last call of each method."""
        last: dict[str, Call] = {}
        for each in reversed(scripted.runs) if self._quantized else ():
            last |= {it.method: it for it in self._exported.whole_calls(each.calls)}
        return worst_of(
            layer
            for name, call in last.items()
            for layer in layers_alone(
                self._twins[name], self._quantized[name].module, call, self._onednn
            )
        )
