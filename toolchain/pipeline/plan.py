"""Which files a build makes, and the job of each stage on the way to one."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from toolchain import protocol
from toolchain.backends import sdks
from toolchain.errors import UsageError
from toolchain.pipeline.inputs import Inputs
from toolchain.recipe.schema import Recipe
from toolchain.recipe.spelling import unknown
from toolchain.recipe.targets import Target


@dataclass(frozen=True)
class Unit:
    """One file: a target, for one of its SoCs."""

    name: str
    target: Target
    soc: str | None

    @property
    def label(self) -> str:
        return f"{self.name}:{self.soc}" if self.soc else self.name


def select_units(recipe: Recipe, wanted: Sequence[str] = ()) -> list[Unit]:
    units = [Unit(name, recipe.targets[name], soc) for name, soc in recipe.units()]
    valid = dict.fromkeys(it for unit in units for it in (unit.name, unit.label))
    for word in wanted:
        if word not in valid:
            raise UsageError(f"{recipe.name}: {unknown('target', word, valid)}")
    return [unit for unit in units if not wanted or unit.name in wanted or unit.label in wanted]


def roles_for(recipe: Recipe, units: Sequence[Unit]) -> list[str]:
    needed = {sdk.name for unit in units if (sdk := unit.target.described.sdk)}
    return [role for role in recipe.sources() if role in needed or role not in sdks()]


def quantization_of(target: Target, precision: str) -> protocol.Quantization:
    backend = target.described
    kind = backend.precision(precision).kind
    overrides = [] if kind == "float" else target.overrides
    used = map(backend.precision, (precision, *(override.precision for override in overrides)))
    static = next((it for it in used if it.kind == "static"), None)
    return protocol.Quantization(
        backend=target.backend,
        precision=precision,
        observer=(target.observer or static.observer) if static else None,
        per_channel=target.per_channel or kind == "float",
        overrides=[
            protocol.Override(module=it.module, op=it.op, precision=it.precision)
            for it in overrides
        ],
        repair_casts=target.repairs.casts and kind in backend.repairs.get("casts", ()),
    )


@dataclass(frozen=True)
class Jobs:
    inputs: Inputs

    def _code(self, section: str, key: str, reference: str) -> protocol.Code:
        if own := self.inputs.code.get((section, key)):
            return protocol.Code(reference=own.reference, folder=f"code/{own.sha256}")
        return protocol.Code(reference=reference, folder=None)

    def _call(self, section: str, key: str) -> protocol.Call:
        part = getattr(self.inputs.recipe, section)
        return protocol.Call(
            code=self._code(section, key, getattr(part, key)),
            args=json.dumps(part.args),
            files={name: self.inputs.name(f"{section}.{name}") for name in part.files},
        )

    def _data(self) -> protocol.Data:
        return protocol.Data(root=self.inputs.name("data"), loader=self._call("data", "loader"))

    def draw(self) -> protocol.DrawJob:
        recipe = self.inputs.recipe
        return protocol.DrawJob(
            seed=recipe.seed,
            data=self._data(),
            calibration=recipe.data.calibration,
            evaluation=recipe.data.evaluation,
        )

    def graph(self, target: Target, precision: str, example: str) -> protocol.Graph:
        recipe, model = self.inputs.recipe, self.inputs.recipe.model
        sdk = self.inputs.lock.sources[it.name] if (it := target.described.sdk) else None
        return protocol.Graph(
            seed=recipe.seed,
            onednn=recipe.toolchain.onednn,
            model=protocol.Model(
                factory=self._call("model", "factory") if model.factory else None,
                exported=self.inputs.name("model") if model.exported else None,
                weights=self.inputs.name("weights") if model.weights else None,
                outputs=model.outputs,
            ),
            example=example,
            quantization=quantization_of(target, precision),
            qnn=protocol.Sdk(version=str(sdk.version), sha256=sdk.sha256) if sdk else None,
        )

    def calibrate(
        self, graph: protocol.Graph, samples: list[protocol.Sample]
    ) -> protocol.CalibrateJob:
        return protocol.CalibrateJob(graph=graph, data=self._data(), samples=samples)

    def evaluate(
        self, calibrated: protocol.Calibrated, pte: str, samples: list[protocol.Sample]
    ) -> protocol.EvaluateJob:
        data, slices = self.inputs.recipe.data, self.inputs.recipe.model.slices
        return protocol.EvaluateJob(
            calibrated=calibrated,
            pte=pte,
            data=self._data(),
            samples=samples,
            pte_samples=min(data.pte_evaluation or len(samples), len(samples)),
            metric=self._code("data", "metric", data.metric) if data.metric else None,
            slices={
                name: protocol.Slice(output=it.output, axis=it.axis, start=it.start, stop=it.stop)
                for name, it in slices.items()
            },
        )
