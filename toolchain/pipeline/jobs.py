"""Turning a recipe into the job of each stage."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from toolchain.catalog.backends.description import Backend
from toolchain.catalog.metrics import metric_named
from toolchain.judge.floors import CLOSE_ENOUGH_DB
from toolchain.pipeline.inputs import Inputs, backend_code
from toolchain.pipeline.stage_store import StageResult
from toolchain.pipeline.units import Unit
from toolchain.protocol import RESULT_FILE, answers_file, jobs
from toolchain.protocol.results import ReferenceResult
from toolchain.recipe.loaders import HUB_LOADER_ARGS
from toolchain.recipe.targets import Target

_SAMPLES_TO_LOCATE = 3
MOST_KEPT_BYTES = 2**29  # of one stage's calls or answers, where the recipe leaves the samples open
_HUB_LOADERS = {
    "text": "toolchain.worker.data.text:Text",
    "audio-folder": "toolchain.worker.data.audio_folder:AudioFolder",
    "image-folder": "toolchain.worker.data.hub_images:HubImages",
}


def quantization_of(
    target: Target, precision: str, on_cpu: Sequence[str] = ()
) -> jobs.Quantization:
    backend = target.described
    kind = backend.precision(precision).kind
    overrides = [] if kind == "float" else target.overrides
    used = map(backend.precision, (precision, *(override.precision for override in overrides)))
    static = next((it for it in used if it.kind == "static"), None)
    is_on = target.repairs.model_dump()
    options = jobs.Quantization(
        precision=precision,
        kind=kind,
        observer=(target.observer or static.observer) if static else None,
        per_channel=target.per_channel or kind == "float",
        overrides=[
            jobs.Override(module=it.module, op=it.op, precision=it.precision) for it in overrides
        ],
        repairs=[name for name, kinds in backend.repairs.items() if kind in kinds and is_on[name]],
        on_cpu=list(on_cpu),
    )
    bits = {
        backend.precision(it).weight_bits for it in (precision, *(o.precision for o in overrides))
    }
    if any(bits) or (target.embeddings and kind != "float"):
        options["group_size"], options["embeddings"] = target.group_size, target.embeddings
    if 4 in bits and target.keep_at_8_bits:
        options["keep_at_8_bits"] = target.keep_at_8_bits
    return options


def _from_the_toolchain(reference: str) -> jobs.Code:
    return jobs.Code(reference=reference, folder=None, python_path=[], is_in_a_package=False)


@dataclass(frozen=True)
class Jobs:
    inputs: Inputs

    def _code(self, section: str, key: str, reference: str) -> jobs.Code:
        if own := self.inputs.code.get((section, key)):
            return own.for_a_job
        return _from_the_toolchain(reference)

    def _invocation(self, section: str, key: str) -> jobs.Invocation:
        part = getattr(self.inputs.recipe, section)
        return jobs.Invocation(
            code=self._code(section, key, getattr(part, key)),
            args=json.dumps(part.args),
            files={name: self.inputs.name(f"{section}.{name}") for name in part.files},
        )

    @property
    def _most_kept_bytes(self) -> int | None:
        return MOST_KEPT_BYTES if self.inputs.recipe.data.evaluation is None else None

    def _data(self) -> jobs.Data:
        recipe, loader = self.inputs.recipe, self._invocation("data", "loader")
        if recipe.model.hub and recipe.data.loader in HUB_LOADER_ARGS:
            loader["code"] = _from_the_toolchain(_HUB_LOADERS[recipe.data.loader])
            loader["args"] = json.dumps(recipe.data.args | {"task": recipe.model.task})
            loader["files"]["repository"] = self.inputs.name("hub")
        return jobs.Data(root=self.inputs.name("data"), loader=loader)

    def _backend(self, backend: Backend) -> jobs.BackendCode:
        code = _from_the_toolchain(f"{backend.worker}:BACKEND")
        if isinstance(backend.worker, Path):
            code = backend_code(backend.worker).for_a_job
        if not backend.sdk:
            return jobs.BackendCode(code=code, sdk=None)
        locked = self.inputs.lock.sources[backend.sdk.name]
        sdk = jobs.LockedSdk(version=str(locked.version), sha256=locked.sha256)
        return jobs.BackendCode(code=code, sdk=sdk)

    def draw(self) -> jobs.DrawJob:
        recipe = self.inputs.recipe
        return jobs.DrawJob(
            seed=recipe.seed,
            data=self._data(),
            calibration=recipe.data.calibration,
            evaluation=recipe.evaluation_count,
            shapes_may_differ=recipe.model.is_traced,
            assets_from=self.inputs.name("hub") if recipe.model.hub else None,
        )

    def _model(self) -> jobs.Model:
        model = self.inputs.recipe.model
        factory = self._invocation("model", "factory") if model.factory else None
        if task := model.hub_task:
            factory = jobs.Invocation(
                code=_from_the_toolchain(f"{task.module}:build"),
                args=json.dumps(model.hub_args),
                files={"repository": self.inputs.name("hub")},
            )
        return jobs.Model(
            factory=factory,
            exported=self.inputs.name("model") if model.exported else None,
            weights=self.inputs.name("weights") if model.weights else None,
            methods={
                name: jobs.Method(inputs=it.inputs, dynamic=it.dynamic, outputs=it.outputs)
                for name, it in model.all_methods.items()
            },
            task=model.task or "",
        )

    def driver(self) -> jobs.Driver | None:
        recipe = self.inputs.recipe
        model, task = recipe.model, recipe.model.hub_task
        if not model.has_a_driver:
            return None
        reference = f"{task.module}:drive" if task else str(model.driver)
        driver = jobs.Driver(
            code=self._code("model", "driver", reference),
            constants=model.constants,
            most_calls=recipe.limits.calls,
        )
        if task and task.has_a_demonstration:
            driver["demonstration"] = _from_the_toolchain(f"{task.module}:show")
        return driver

    def trace(self, samples: list[jobs.Sample], recorded: int) -> jobs.TraceJob:
        recipe = self.inputs.recipe
        return jobs.TraceJob(
            seed=recipe.seed,
            model=self._model(),
            driver=self.driver(),
            data=self._data(),
            samples=samples,
            recorded=recorded,
            most_bytes=self._most_kept_bytes,
            checks_the_export=bool(recipe.evaluation_count or not recipe.model.hub),
        )

    def graph(
        self, target: Target, precision: str, on_cpu: Sequence[str], examples: str
    ) -> jobs.Graph:
        recipe = self.inputs.recipe
        return jobs.Graph(
            seed=recipe.seed,
            onednn=recipe.toolchain.onednn,
            model=self._model(),
            examples=examples,
            backend=self._backend(target.described),
            quantization=quantization_of(target, precision, on_cpu),
        )

    def calibrate(self, graph: jobs.Graph, samples: list[jobs.Sample]) -> jobs.CalibrateJob:
        return jobs.CalibrateJob(
            graph=graph, data=self._data(), samples=samples, driver=self.driver()
        )

    def reference(
        self, examples: str, samples: list[jobs.Sample], spare: list[jobs.Sample]
    ) -> jobs.ReferenceJob:
        recipe = self.inputs.recipe
        return jobs.ReferenceJob(
            seed=recipe.seed,
            onednn=recipe.toolchain.onednn,
            model=self._model(),
            examples=examples,
            data=self._data(),
            samples=samples,
            most_bytes=self._most_kept_bytes,
            spare=spare,
            in_a_row=[],
        )

    def run(self, target: Target, pte: str, samples: list[jobs.Sample]) -> jobs.RunJob:
        recipe = self.inputs.recipe
        return jobs.RunJob(
            pte=pte,
            backend=self._backend(target.described),
            seed=recipe.seed,
            data=self._data(),
            samples=samples,
        )

    def locate(self, graph: jobs.Graph, unit: Unit, samples: list[jobs.Sample]) -> jobs.LocateJob:
        precision = unit.target.described.precision(graph["quantization"]["precision"])
        return jobs.LocateJob(
            graph=graph,
            soc=unit.soc,
            repair_biases=precision.kind == "static" and unit.target.repairs.biases,
            data=self._data(),
            samples=samples[:_SAMPLES_TO_LOCATE],
            enough_db=max(CLOSE_ENOUGH_DB, precision.least_sqnr_db or 0),
        )

    def compare(
        self,
        calibrated: jobs.Calibrated,
        drawn: list[jobs.Sample],
        picked: list[jobs.Sample],
        reference: StageResult[ReferenceResult],
    ) -> jobs.CompareJob:
        recipe = self.inputs.recipe
        metric = recipe.data.metric
        return jobs.CompareJob(
            calibrated=calibrated,
            data=self._data(),
            samples=[*drawn, *picked],
            drawn=len(drawn),
            reference=reference.name(RESULT_FILE),
            references=[reference.name(answers_file(it["index"])) for it in (*drawn, *picked)],
            answers=[],
            in_a_row=[],
            metric=metric and metric_named(metric).name,
            users_metric=self._code("data", "metric", metric) if metric and ":" in metric else None,
            slices={
                name: jobs.Slice(output=it.output, axis=it.axis, start=it.start, stop=it.stop)
                for name, it in recipe.model.slices.items()
            },
        )
