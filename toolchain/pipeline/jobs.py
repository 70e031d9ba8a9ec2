"""Turning a recipe into the parts that the jobs of its stages are made of."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from toolchain.catalog.backends.description import Backend
from toolchain.catalog.metrics import metric_named
from toolchain.pipeline.inputs import Inputs
from toolchain.protocol import jobs
from toolchain.protocol.results import DrawResult
from toolchain.protocol.signatures import SAMPLES_TO_SHOW
from toolchain.recipe.loaders import HUB_LOADER_ARGS, TOKENIZER
from toolchain.recipe.targets import Target

MOST_KEPT_BYTES = 2**29  # of one stage's calls or answers, where the recipe leaves the samples open
_HUB_LOADERS = {
    "text": "toolchain.worker.data.text:Text",
    "audio-folder": "toolchain.worker.data.audio_folder:AudioFolder",
    "image-folder": "toolchain.worker.data.hub_images:HubImages",
    "detection": "toolchain.worker.data.hub_detection:HubDetection",
}
_TEXT_LOADERS = {
    "text-generation": "toolchain.worker.data.language:Language",
    "token-classification": "toolchain.worker.data.tagged_text:TaggedText",
    "question-answering": "toolchain.worker.data.questions:Questions",
}


def draft_of(
    target: Target, precision: str, on_cpu: Sequence[str] = (), has: Collection[str] = ()
) -> jobs.Plan:
    """The plan before its passes have searched. `has` lists what is there of all that they need."""
    backend = target.described
    kind = backend.precision(precision).kind
    overrides = [] if kind == "float" else target.overrides
    used = map(backend.precision, (precision, *(override.precision for override in overrides)))
    static = next((it for it in used if it.kind == "static"), None)
    quantization = jobs.Quantization(
        precision=precision,
        kind="static" if static else kind,
        observer=target.observer if static else None,
        per_channel=target.per_channel or kind == "float",
        overrides=[
            jobs.Override(module=it.module, op=it.op, precision=it.precision) for it in overrides
        ],
        on_cpu=list(on_cpu),
    )
    if target.is_auto and backend.precision(precision).weight_bits and not target.embeddings:
        target = target.model_copy(update={"embeddings": "int8"})
    passes = [
        jobs.PlannedPass(name=it.name, options=target.values_of(it.options))
        for it in backend.passes
        if quantization["kind"] in it.kinds and it.needs in ("nothing", *has)
        if not it.switch or getattr(target.repairs, it.switch.name)
    ]
    return jobs.Plan(format=1, backend=backend.name, quantization=quantization, passes=passes)


def _from_the_toolchain(reference: str) -> jobs.Code:
    return jobs.Code(reference=reference, folder=None, python_path=[], is_in_a_package=False)


@dataclass(frozen=True)
class Jobs:
    inputs: Inputs

    def _code(self, key: tuple[str, ...], reference: str) -> jobs.Code:
        if own := self.inputs.code.get(key):
            return own.for_a_job
        return _from_the_toolchain(reference)

    def invocation(self, section: str, key: str) -> jobs.Invocation:
        part = getattr(self.inputs.recipe, section)
        return jobs.Invocation(
            code=self._code((section, key), getattr(part, key)),
            args=json.dumps(part.args),
            files={name: self.inputs.name(f"{section}.{name}") for name in part.files},
        )

    @property
    def most_kept_bytes(self) -> int | None:
        return MOST_KEPT_BYTES if self.inputs.recipe.data.evaluation is None else None

    def data(self) -> jobs.Data:
        recipe, loader = self.inputs.recipe, self.invocation("data", "loader")
        model, args = recipe.model, recipe.data.args
        if recipe.data.loader == "detection" and not args["fit"]:  # as each kind is trained
            args = args | {"fit": "letterbox" if model.layout == "yolo" else "stretch"}
            loader["args"] = json.dumps(args)
        if (role := recipe.tokenizer_role) and recipe.data.loader in HUB_LOADER_ARGS:
            told: dict[str, Any] = {"task": model.described_task.name}
            reference = _TEXT_LOADERS.get(told["task"], _HUB_LOADERS[recipe.data.loader])
            loader["code"] = _from_the_toolchain(reference)
            if model.layout == "ctc":
                axes = (it for each in model.all_methods.values() for it in each.dynamic.values())
                told["lengths"] = next((bounds for it in axes for bounds in it.values()), None)
            loader["args"] = json.dumps(args | told)
            loader["files"].pop(TOKENIZER, None)
            loader["files"]["repository"] = self.inputs.name(role)
        return jobs.Data(root=self.inputs.name("data"), loader=loader)

    def sdk(self, backend: Backend) -> jobs.LockedSdk | None:
        if not backend.sdk:
            return None
        locked = self.inputs.lock.sources[backend.sdk.name]
        return jobs.LockedSdk(version=str(locked.version), sha256=locked.sha256)

    def draw(self) -> jobs.DrawJob:
        recipe = self.inputs.recipe
        return jobs.DrawJob(
            seed=recipe.seed,
            data=self.data(),
            calibration=recipe.data.calibration,
            evaluation=recipe.evaluation_count,
            shapes_may_differ=recipe.model.shapes_may_differ,
            assets_from=self._tokenizer(),
        )

    def _tokenizer(self) -> str | None:
        role = self.inputs.recipe.tokenizer_role
        return role and self.inputs.name(role)

    def decode(self) -> jobs.Code | None:
        stated = self.inputs.recipe.model.stated_task
        return (
            self._code(("model", "task", "decode"), stated.decode)
            if stated and stated.decode
            else None
        )

    def model(
        self, backend: Backend, drawn: DrawResult, read: jobs.Read | None = None
    ) -> jobs.Model:
        model = self.inputs.recipe.model
        factory = self.invocation("model", "factory") if model.factory else None
        if task := model.hub_task:
            cache = {"kv_cache": backend.kv_cache} if task.methods else {}
            factory = jobs.Invocation(
                code=_from_the_toolchain(f"{task.module}:build"),
                args=json.dumps(model.hub_args | cache),
                files={"repository": self.inputs.name("hub")},
            )
        return jobs.Model(
            factory=factory,
            exported=self.inputs.name("model") if model.exported else None,
            weights=self.inputs.name("weights") if model.weights else None,
            methods={
                name: jobs.Method(inputs=it.inputs, dynamic=it.dynamic, outputs=it.outputs)
                for name, it in model.methods_on(backend).items()
            },
            task=model.described_task.name,
            about=jobs.About(
                layout=model.layout,
                objectness=stated.objectness if (stated := model.stated_task) else None,
                decode=self.decode(),
                labels=drawn["labels"] if stated else None,
                label_ids=drawn["label_ids"],
                tokenizer=self._tokenizer(),
                read=read,
            ),
            normalization=drawn["normalization"],
        )

    def driver(self, backend: Backend, of_the_task: str = "drive") -> jobs.Driver | None:
        recipe = self.inputs.recipe
        model, task = recipe.model, recipe.model.hub_task
        if not model.has_a_driver:
            return None
        reference = f"{task.module_of_the_drivers}:{of_the_task}" if task else str(model.driver)
        driver = jobs.Driver(
            code=self._code(("model", "driver"), reference),
            constants=model.constants,
            most_calls=recipe.limits.calls,
        )
        if task and task.has_a_demonstration:
            driver["demonstration"] = _from_the_toolchain(f"{task.module_of_the_drivers}:show")
            driver["demonstrations"] = 1 if backend.is_emulated else SAMPLES_TO_SHOW
        return driver

    def metric(self) -> tuple[str | None, jobs.Code | None]:
        """Its name in the catalog, and the code of one that is the user's own."""
        if not (metric := self.inputs.recipe.data.metric):
            return None, None
        code = self._code(("data", "metric"), metric) if ":" in metric else None
        return metric_named(metric).name, code
