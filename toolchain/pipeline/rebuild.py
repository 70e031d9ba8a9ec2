"""`verify --rebuild`: make each file again from the output's own recipe, and compare."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from toolchain.errors import BuildError
from toolchain.executors.base import Executor
from toolchain.executors.choose import ExecutorName, available_cores, choose_executor
from toolchain.output.manifest import Artifact, Manifest
from toolchain.output.ranges import describe_shifts, range_shifts
from toolchain.pipeline.attempts import Built, build_attempt
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.reopening import recorded_attempt, recorded_plan, reopen
from toolchain.pipeline.scheduler import Scheduler
from toolchain.pipeline.stage_store import StageStore
from toolchain.pipeline.stages import DRAW
from toolchain.pipeline.units import Unit
from toolchain.pipeline.walk import Obtain
from toolchain.pipeline.worker_start import started_worker, tried_for
from toolchain.progress import Progress
from toolchain.store.cache import Cache
from toolchain.store.sources import SourceStore

RANGE_TOLERANCE = 1e-3  # of a range's width: a quarter of one 8-bit step
SQNR_TOLERANCE_DB = 0.5
# The runtime picks its float kernels by CPU, and above this SQNR their rounding is all there is.
_SQNR_CEILING_DB = 60.0

Verdict = Literal["identical", "identical from recorded ranges", "different"]


@dataclass(frozen=True)
class Rebuilt:
    file: str
    verdict: Verdict
    detail: str = ""


def rebuild(
    folder: Path,
    manifest: Manifest,
    progress: Progress,
    *,
    sources: Mapping[str, Path],
    from_plan: bool = False,
    executor: ExecutorName | Executor = "auto",
    jobs: int | None = None,
    offline: bool = False,
) -> list[Rebuilt]:
    cache = Cache.default()
    store = SourceStore(cache, progress, offline)
    inputs, units = reopen(folder, manifest, manifest.artifacts, sources, store)
    chosen = tried_for(inputs, choose_executor(executor, progress), executor)
    with cache.scratch() as work:
        (work / "stages").mkdir()
        stages = StageStore(work / "stages", work)
        jobs = jobs or available_cores()
        scheduler = Scheduler(stages, inputs.environment, progress, jobs=jobs, reuse=False)
        rebuilder = _Rebuilder(inputs, scheduler.obtain, folder, manifest, work)
        way = rebuilder.from_plan if from_plan else rebuilder.rebuild
        chains = [partial(way, unit) for unit in units]
        return scheduler.with_worker(started_worker(inputs, units, chosen, work), chains)


@dataclass(frozen=True)
class _Rebuilder:
    inputs: Inputs
    obtain: Obtain
    folder: Path
    manifest: Manifest
    work: Path

    def _recorded(self, unit: Unit) -> Artifact:
        return next(it for it in self.manifest.artifacts if it.label == unit.label)

    def from_plan(self, unit: Unit) -> Rebuilt:
        recorded = self._recorded(unit)
        if not (plan := recorded_plan(self.folder, self.manifest, recorded, self.work)):
            return Rebuilt(recorded.file, "different", "only the release that made a plan reads it")
        if (again := self._build(unit, recorded, plan).artifact).sha256 != recorded.sha256:
            return Rebuilt(recorded.file, "different", f"its plan lowers to sha256 {again.sha256}")
        return _with_accuracy(recorded, again, "identical", "from its plan")

    def rebuild(self, unit: Unit) -> Rebuilt:
        recorded = self._recorded(unit)
        fresh = self._build(unit, recorded)
        if fresh.artifact.sha256 == recorded.sha256:
            return _with_accuracy(recorded, fresh.artifact, "identical", "")
        different = partial(Rebuilt, recorded.file, "different")
        seen = [sample["sha256"] for sample in fresh.walk.results[DRAW].values["calibration"]]
        if seen != self.manifest.calibration.sample_sha256:
            return different("the calibration samples decode to other tensors")
        hashes = f"sha256 {fresh.artifact.sha256}, recorded {recorded.sha256}"
        plan = recorded_plan(self.folder, self.manifest, recorded, self.work)
        if plan == fresh.artifact.stages["plan"]:
            return different(f"the same plan lowers to {hashes}")
        ranges = fresh.artifact.stages.get("calibrate")
        if not (plan and ranges and recorded.ranges_file):
            return different(hashes)
        recorded_ranges = self.folder / recorded.ranges_file
        shifts, total = range_shifts(recorded_ranges, self.work / "results" / ranges)
        if not shifts:
            return different(f"the passes decide otherwise from the same ranges: {hashes}")
        detail = describe_shifts(shifts, total)
        if max(shifts.values()) > RANGE_TOLERANCE:
            return different(f"{detail}; the tolerance is {RANGE_TOLERANCE:g}")
        again = self._build(unit, recorded, plan).artifact
        if again.sha256 != recorded.sha256:
            return different(f"even the recorded ranges lower to sha256 {again.sha256}")
        return _with_accuracy(recorded, again, "identical from recorded ranges", detail)

    def _build(self, unit: Unit, recorded: Artifact, plan: str | None = None) -> Built:
        attempt = replace(recorded_attempt(self.inputs, unit, recorded), plan=plan)
        built = build_attempt(attempt, self.obtain)
        if built.artifact.error:
            raise BuildError(f"{built.artifact.label}: {built.artifact.error}")
        return built


def _with_accuracy(recorded: Artifact, fresh: Artifact, verdict: Verdict, detail: str) -> Rebuilt:
    before, now = recorded.sqnr_db, fresh.sqnr_db
    if before is not None and (
        now is None
        or abs(min(before, _SQNR_CEILING_DB) - min(now, _SQNR_CEILING_DB)) > SQNR_TOLERANCE_DB
    ):
        return Rebuilt(recorded.file, "different", f"the same bytes give {now} dB, not {before} dB")
    return Rebuilt(recorded.file, verdict, detail)
