"""The stages that make one file, and the climb through precisions."""

from dataclasses import dataclass, field
from pathlib import Path

from toolchain.errors import UsageError
from toolchain.pipeline.gates import blame, judge
from toolchain.pipeline.plan import Jobs, Unit
from toolchain.pipeline.scheduler import StageFailed, StageRunner, Step
from toolchain.pipeline.stage_store import StageResult, adopt
from toolchain.protocol import EXAMPLE_FILE, PTE_FILE, RANGES_FILE, Calibrated, LowerJob, Sample
from toolchain.record.manifest import Artifact, Manifest, Rung
from toolchain.record.pte import delegates_of, inspect_pte


@dataclass
class Made:
    artifact: Artifact
    pte: Path | None = None
    ranges: Path | None = None
    blames_recipe: bool = False


@dataclass
class Maker:
    runner: StageRunner
    baseline: Manifest | None = None
    jobs: Jobs = field(init=False)

    def __post_init__(self) -> None:
        self.jobs = Jobs(self.runner.inputs)
        self.recipe = self.runner.inputs.recipe

    def draw(self) -> StageResult:
        return self.runner.result(Step("draw", "draw", self.jobs.draw()))

    def evaluation_samples(self) -> list[Sample]:
        """With none left over, calibration samples stand in, for the floor only."""
        drawn = self.draw().values
        samples: list[Sample] = drawn["evaluation"] or drawn["calibration"]
        return samples[: self.recipe.data.evaluation]

    def make(self, unit: Unit) -> Made:
        rungs = []
        for precision in unit.target.precisions_to_try(unit.soc):
            made = self.make_at(unit, precision)
            artifact = made.artifact
            summary = artifact.model_dump(include={"precision", "status", "bytes", "sqnr_db"})
            rungs.append((made, Rung(**summary, problems=artifact.problems)))
            if artifact.status == "passed" or made.blames_recipe:
                break
        else:
            # A rung that was built says more than a later one that could not be.
            made = next((it for it, _ in reversed(rungs) if it.artifact.status != "error"), made)
        if unit.target.precision == "auto":
            made.artifact.rungs = [rung for _, rung in rungs]
        return made

    def make_at(self, unit: Unit, precision: str, ranges: Path | None = None) -> Made:
        """With `ranges`, those take the place of a calibration."""
        artifact = Artifact(
            file=self.recipe.file_name(unit.name, unit.soc),
            target=unit.name,
            backend=unit.target.backend,
            soc=unit.soc,
            precision=precision,
            status="error",
        )
        made = Made(artifact)
        try:
            self._run_stages(unit, made, ranges)
        except StageFailed as failed:
            artifact.error, made.blames_recipe = str(failed), failed.blames_recipe
            return made
        gates = self.recipe.gates_for(unit.name)
        artifact.gates = judge(artifact, gates, self.baseline)
        artifact.lost_in = blame(artifact, gates)
        artifact.status = "passed" if all(it.passed for it in artifact.gates) else "gate-failed"
        return made

    def _run_stages(self, unit: Unit, made: Made, ranges: Path | None) -> None:
        runner, artifact, drawn = self.runner, made.artifact, self.draw()
        self._require_samples_for_gates(unit, drawn)
        graph = self.jobs.graph(unit.target, artifact.precision, drawn.name(EXAMPLE_FILE))
        observer = graph["quantization"]["observer"]
        if observer and not ranges:
            job = self.jobs.calibrate(graph, drawn.values["calibration"])
            label = f"calibrate {unit.name} {artifact.precision}"
            step = Step("calibrate", label, job, is_divisible=observer != "histogram")
            ranges = runner.result(step).path(RANGES_FILE)
        calibrated = Calibrated(graph=graph, ranges=None, repair_biases=False)
        if ranges:
            artifact.stages["calibrate"] = sha256 = adopt(ranges, runner.work)
            calibrated["ranges"] = name = f"results/{sha256}"
            calibrated["repair_biases"] = unit.target.repairs.biases
            made.ranges = runner.work / name

        where = f"{unit.label} {artifact.precision}"
        lowering = LowerJob(calibrated=calibrated, soc=unit.soc)
        lowered = runner.result(Step("lower", f"lower {where}", lowering))
        made.pte = lowered.path(PTE_FILE)
        artifact.sha256 = artifact.stages["lower"] = lowered.hashes[PTE_FILE]
        artifact.pte = inspect_pte(made.pte)
        artifact.bytes, artifact.partitions = artifact.pte["bytes"], len(delegates_of(artifact.pte))
        for key in ("outputs", "unused_weights", "repairs", "cpu_ops"):
            setattr(artifact, key, lowered.values[key])

        if samples := self.evaluation_samples():
            evaluation = self.jobs.evaluate(calibrated, lowered.name(PTE_FILE), samples)
            step = Step("evaluate", f"evaluate {where}", evaluation, is_divisible=True)
            artifact.evaluation = figures = runner.result(step).values
            artifact.sqnr_db = figures["pte"] and figures["pte"]["sqnr_db"]

    def _require_samples_for_gates(self, unit: Unit, drawn: StageResult) -> None:
        values, keys = drawn.values, self.recipe.gates_for(unit.name).accuracy_keys
        if keys and not values["evaluation"]:
            raise UsageError(
                f"{self.recipe.name}: calibration takes all {values['available']} samples, which "
                f"leaves none for the gate {keys[0]}. Lower `data.calibration`, or add data."
            )
