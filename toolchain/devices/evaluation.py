"""The build's own evaluation, before and after a device runs a file."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from toolchain.errors import BuildError, UsageError
from toolchain.executors.choose import ExecutorName, available_cores, choose_executor
from toolchain.judge.gates import judge_accuracy
from toolchain.output.manifest import Artifact, GateResult, Manifest
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.publishing import privacy_of
from toolchain.pipeline.reopening import recorded_attempt, recorded_plan
from toolchain.pipeline.scheduler import Scheduler
from toolchain.pipeline.stage_store import StageStore, adopt
from toolchain.pipeline.stages import RUN, accuracy_of
from toolchain.pipeline.units import Unit
from toolchain.pipeline.walk import Walk, walk_stages
from toolchain.pipeline.worker_start import started_worker, tried_for
from toolchain.protocol import DEVICE_CALLS_FILE, LOG_FILE
from toolchain.protocol.jobs import OnADevice
from toolchain.protocol.results import Accuracy
from toolchain.store.cache import LOG_SUFFIX, Cache

_METRIC_GATES = ("max_metric_drop", "min_metric", "max_regret", "min_agreement")


@dataclass(frozen=True)
class Answers:
    file: Path
    calls_sha256: str  # of the calls that the device got


@dataclass(frozen=True)
class Judgement:
    accuracy: Accuracy
    gates: list[GateResult]
    has_no_metric: bool  # the driver would have made other calls than those that were sent


@dataclass(frozen=True, kw_only=True)
class DeviceEvaluation:
    folder: Path
    manifest: Manifest
    inputs: Inputs
    units: Sequence[Unit]
    artifacts: Sequence[Artifact]
    executor: ExecutorName

    def write_calls(self, files: Mapping[str, Path]) -> None:
        """`files` says where the calls for each .pte go."""
        with self._walked({}) as walks:
            for artifact, walk in zip(self.artifacts, walks, strict=True):
                shutil.copyfile(walk.results[RUN].path(DEVICE_CALLS_FILE), files[artifact.file])

    def judge(self, answers: Mapping[str, Answers]) -> list[Judgement]:
        with self._walked({}) as walks:
            for artifact, walk in zip(self.artifacts, walks, strict=True):
                if (
                    walk.results[RUN].hashes[DEVICE_CALLS_FILE]
                    != answers[artifact.file].calls_sha256
                ):
                    raise UsageError(
                        f"The device gave {artifact.file} other calls than this output leads to. "
                        "Make the bundle again, from this output and with this ptebuild."
                    )
        with self._walked(answers) as walks:
            return [_judged(*it, self.inputs) for it in zip(self.artifacts, walks, strict=True)]

    @contextmanager
    def _walked(self, answers: Mapping[str, Answers]) -> Iterator[list[Walk]]:
        """The build's own stages, with the device as the runner."""
        store, units = self.inputs.store, {unit.label: unit for unit in self.units}
        executor, inputs = choose_executor(self.executor, store.progress), _evaluating(self.inputs)
        with store.cache.scratch() as work:
            stages, jobs = StageStore(store.cache.folder("stages"), work), available_cores()
            scheduler = Scheduler(stages, inputs.environment, store.progress, jobs=jobs, reuse=True)
            chains = []
            for it in self.artifacts:
                given = f"results/{adopt(answers[it.file].file, work)}" if answers else None
                attempt = replace(
                    recorded_attempt(inputs, units[it.label], it),
                    plan=recorded_plan(self.folder, self.manifest, it, work),
                    device=OnADevice(kind="device", answers=given),
                    runs_on_all=True,
                )
                chains.append(partial(walk_stages, attempt, scheduler.obtain))
            walks = [chain() for chain in chains]
            if any(walk.missing for walk in walks):
                executor = tried_for(inputs, executor, self.executor)
                worker = started_worker(inputs, self.units, executor, work)
                walks = scheduler.with_worker(worker, chains)
            _require_no_failure(walks, work / LOG_FILE, store.cache)
            yield walks


def _evaluating(inputs: Inputs) -> Inputs:
    """A build may waive its evaluation, but a check on a device is nothing else."""
    recipe = inputs.recipe
    data = recipe.data.model_copy(update={"evaluation": recipe.data.evaluation or None})
    return replace(inputs, recipe=recipe.model_copy(update={"data": data}))


def _require_no_failure(walks: list[Walk], log: Path, cache: Cache) -> None:
    if not (
        lines := [f"{it.attempt.unit.label}: {it.failed.message}" for it in walks if it.failed]
    ):
        return
    if log.exists():
        kept = cache.folder("logs") / f"{walks[0].attempt.recipe.name}.device{LOG_SUFFIX}"
        lines.append(f"The full log: {shutil.copyfile(log, kept)}")
    raise BuildError("\n".join(lines))


def _judged(artifact: Artifact, walk: Walk, inputs: Inputs) -> Judgement:
    accuracy = accuracy_of(walk.results)
    gates = walk.attempt.recipe.gates_for(artifact.target)
    results = judge_accuracy(artifact.model_copy(update={"evaluation": accuracy}), gates)
    has_no_metric = bool(walk.results[RUN].values["without_a_result"])
    judged = [it for it in results if not (has_no_metric and it.gate in _METRIC_GATES)]
    if artifact.evaluation and not any(it.is_budget for it in artifact.gates):
        judged = [it for it in judged if it.passed or not it.is_budget]  # its build had none
    privacy = privacy_of(inputs, [walk], {}, walk.results[RUN].work)
    judged = [it.model_copy(update={"detail": privacy.sentence(it.detail)}) for it in judged]
    return Judgement(privacy.figures(accuracy), judged, has_no_metric)
