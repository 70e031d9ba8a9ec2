"""The build's own evaluation, split in two round a file that runs on a device."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from toolchain.errors import BuildError, UsageError
from toolchain.executors.choose import ExecutorName, available_cores, choose_executor, tried_out
from toolchain.judge.gates import judge_accuracy
from toolchain.output.manifest import Artifact, GateResult
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.publishing import privacy_of
from toolchain.pipeline.reopening import recorded_attempt
from toolchain.pipeline.scheduler import Scheduler
from toolchain.pipeline.stage_store import StageResult, StageStore, adopt
from toolchain.pipeline.stages import (
    COMPARE,
    DRAW,
    LOWER,
    RECORD,
    REFERENCE,
    REPLAY,
    RUN,
    SURVEY,
    TRACE,
    Results,
    accuracy_of,
)
from toolchain.pipeline.units import Unit
from toolchain.pipeline.walk import Obtain, Walk, take
from toolchain.pipeline.worker_start import started_worker
from toolchain.protocol import DEVICE_CALLS_FILE, LOG_FILE, PTE_FILE, RESULT_FILE
from toolchain.protocol.events import Usage
from toolchain.protocol.results import Accuracy
from toolchain.store.cache import LOG_SUFFIX, Cache

_Value = TypeVar("_Value")
_METRIC_GATES = ("max_metric_drop", "min_metric", "max_regret")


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
class Remote:
    folder: Path
    inputs: Inputs
    units: Sequence[Unit]
    artifacts: Sequence[Artifact]
    executor: ExecutorName

    def write_calls(self, files: Mapping[str, Path]) -> None:
        """`files` says where the calls for each .pte go."""

        def write(artifact: Artifact, walk: Walk, obtain: Obtain) -> None:
            if RECORD in walk.results:
                shutil.copyfile(walk.results[RECORD].path(DEVICE_CALLS_FILE), files[artifact.file])

        self._for_each(write)

    def judge(self, answers: Mapping[str, Answers]) -> list[Judgement]:
        def judge_one(artifact: Artifact, walk: Walk, obtain: Obtain) -> Judgement | None:
            return _judge(artifact, answers[artifact.file], walk, obtain, self.inputs)

        return [it for it in self._for_each(judge_one) if it]

    def _for_each(self, go_on: Callable[[Artifact, Walk, Obtain], _Value]) -> list[_Value]:
        """Takes each file as far as its recorded calls. A worker starts only if one is needed."""
        store, units = self.inputs.store, {unit.label: unit for unit in self.units}
        executor = choose_executor(self.executor, store.progress)
        inputs = _evaluating(self.inputs)
        with store.cache.scratch() as work:
            stages, jobs = StageStore(store.cache.folder("stages"), work), available_cores()
            scheduler = Scheduler(stages, inputs.environment, store.progress, jobs=jobs, reuse=True)

            def chain(artifact: Artifact) -> tuple[Walk, _Value]:
                walk = self._as_if_lowered(inputs, units[artifact.label], artifact, work)
                for stage in (DRAW, TRACE, REFERENCE, SURVEY, RECORD):
                    if stage.is_needed(walk.attempt) and not walk.failed:
                        take(walk, stage, scheduler.obtain)
                return walk, go_on(artifact, walk, scheduler.obtain)

            chains = [partial(chain, artifact) for artifact in self.artifacts]
            done = [each() for each in chains]
            if any(walk.missing for walk, _ in done):
                sources = inputs.paths.values()
                executor = tried_out(
                    executor, self.executor, inputs.layers, store.cache, sources, store.progress
                )
                worker = started_worker(inputs, self.units, executor, store.cache, work)
                done = scheduler.with_worker(worker, chains)
            _require_no_failure([walk for walk, _ in done], work / LOG_FILE, store.cache)
        return [value for _, value in done]

    def _as_if_lowered(self, inputs: Inputs, unit: Unit, artifact: Artifact, work: Path) -> Walk:
        """The record holds all that later stages need from calibrating and lowering."""
        ranges = artifact.ranges_file and adopt(self.folder / artifact.ranges_file, work)
        (described := work / f"{artifact.file}.json").write_text(
            json.dumps({"methods": artifact.methods})
        )
        hashes = {RESULT_FILE: adopt(described, work), PTE_FILE: str(artifact.sha256)}
        usage = Usage(seconds=0, peak_open_files=0, peak_memory_bytes=0, warnings=[])
        attempt = replace(recorded_attempt(inputs, unit, artifact), ranges=ranges, runs_on_all=True)
        return Walk(attempt, Results({LOWER.name: StageResult(work, hashes, usage)}))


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


def _judge(
    artifact: Artifact, answers: Answers, walk: Walk, obtain: Obtain, inputs: Inputs
) -> Judgement | None:
    if RECORD not in walk.results:
        return None
    recorded = walk.results[RECORD]
    if recorded.hashes[DEVICE_CALLS_FILE] != answers.calls_sha256:
        raise UsageError(
            f"The device gave {artifact.file} other calls than this output leads to. Make the "
            "bundle again, from this output and with this ptebuild."
        )
    walk.attempt = replace(walk.attempt, answers=adopt(answers.file, recorded.work))
    take(walk, REPLAY, obtain)
    if REPLAY not in walk.results:
        return None
    walk.results = Results({**walk.results.by_name, RUN.name: walk.results[REPLAY]})
    take(walk, COMPARE, obtain)
    if COMPARE not in walk.results:
        return None
    accuracy = accuracy_of(walk.results)
    gates = walk.attempt.recipe.gates_for(artifact.target)
    results = judge_accuracy(artifact.model_copy(update={"evaluation": accuracy}), gates)
    has_no_metric = bool(walk.results[REPLAY].values.get("without_a_result"))
    judged = [it for it in results if not (has_no_metric and it.gate in _METRIC_GATES)]
    privacy = privacy_of(inputs, [walk], {}, recorded.work)
    judged = [it.model_copy(update={"detail": privacy.sentence(it.detail)}) for it in judged]
    return Judgement(privacy.figures(accuracy), judged, has_no_metric)
