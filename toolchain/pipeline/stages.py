"""The stages on the way to one file: what each follows, when it is needed, and its job.

This is the only place that knows their order. Building and `--explain` both walk it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

from toolchain.errors import UsageError
from toolchain.pipeline.jobs import Jobs, quantization_of
from toolchain.pipeline.plan import Unit
from toolchain.pipeline.stage_store import StageResult
from toolchain.protocol import EXAMPLES_FILE, PTE_FILE, RANGES_FILE, answers_file, calls_file
from toolchain.protocol.jobs import (
    Calibrated,
    CompareJob,
    Graph,
    Job,
    LocateJob,
    LowerJob,
    Model,
    RunJob,
    Sample,
    Script,
    StageName,
    Traced,
)
from toolchain.protocol.results import (
    CompareResult,
    DrawResult,
    LocateResult,
    LowerResult,
    RunResult,
    TraceResult,
)
from toolchain.protocol.signatures import (
    CALLS_WITHOUT_A_DRIVER,
    SAMPLES_WITH_EXTRA_RUNS,
    varying_axes,
)
from toolchain.recipe.schema import Recipe

Values = TypeVar("Values")


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One file at one precision."""

    recipe: Recipe
    jobs: Jobs
    unit: Unit
    precision: str
    ranges: str | None = None  # the sha256 of a result that takes the place of a calibration
    on_cpu: tuple[str, ...] = ()  # nodes that the backend is not given
    answers: str | None = None  # the sha256 of a result that holds a device's answers

    @property
    def is_calibrated(self) -> bool:
        options = quantization_of(self.unit.target, self.precision)
        return bool(options["observer"] or options.get("keep_at_8_bits"))

    @property
    def observer(self) -> str | None:
        return quantization_of(self.unit.target, self.precision)["observer"]


@dataclass(frozen=True, kw_only=True)
class Stage(Generic[Values]):
    name: StageName
    after: "tuple[Stage[Any], ...]"
    job: "Callable[[Attempt, Results], Job]"  # it sees the results of `after`, and no others
    is_needed: Callable[[Attempt], bool] = lambda attempt: True
    subject: Callable[[Attempt], str | None] = lambda attempt: attempt.unit.label
    is_divisible: Callable[[Attempt], bool] = lambda attempt: False  # over cores, by sample

    def slot(self, attempt: Attempt) -> str:
        """What this step is called, whatever the precision."""
        return self._words(attempt, None)

    def label(self, attempt: Attempt) -> str:
        return self._words(attempt, attempt.precision)

    def _words(self, attempt: Attempt, precision: str | None) -> str:
        if not (subject := self.subject(attempt)):
            return self.name
        again = f"with {len(attempt.on_cpu)} on the CPU" if attempt.on_cpu else None
        return " ".join(filter(None, (self.name, subject, precision, again)))


@dataclass(frozen=True)
class Results:
    by_name: Mapping[StageName, StageResult[Any]] = field(default_factory=dict)

    def __contains__(self, stage: Stage[Any]) -> bool:
        return stage.name in self.by_name

    def __getitem__(self, stage: Stage[Values]) -> StageResult[Values]:
        return self.by_name[stage.name]

    def only(self, stages: tuple[Stage[Any], ...]) -> "Results":
        return Results({it.name: self[it] for it in stages if it in self})


def evaluation_samples(recipe: Recipe, drawn: DrawResult) -> list[Sample]:
    """With none left over, calibration samples stand in, for the floor only."""
    return (drawn["evaluation"] or drawn["calibration"])[: recipe.data.evaluation]


def ranges_of(attempt: Attempt, earlier: Results) -> str | None:
    return earlier[CALIBRATE].hashes[RANGES_FILE] if CALIBRATE in earlier else attempt.ranges


def _recorded_samples(recipe: Recipe, drawn: DrawResult) -> list[Sample]:
    return evaluation_samples(recipe, drawn) or drawn["calibration"][:1]


def _trace_job(attempt: Attempt, earlier: Results) -> Job:
    drawn = earlier[DRAW].values
    recorded = len(_recorded_samples(attempt.recipe, drawn))
    job = attempt.jobs.trace([*drawn["evaluation"], *drawn["calibration"]], recorded)
    _fold_normalization(job["model"], drawn)
    return job


def _fold_normalization(model: Model, drawn: DrawResult) -> None:
    if normalization := drawn["normalization"]:
        model["normalization"] = normalization


def _traced(attempt: Attempt, earlier: Results) -> Traced:
    found = earlier[TRACE].values
    varying = {
        name: [bounds for _, _, bounds in varying_axes(signature)]
        for name, signature in found["signatures"].items()
    }
    try:
        sizes = attempt.unit.target.sizes_for(varying)
    except ValueError as error:  # `check` does not see the bounds of a .pt2
        raise UsageError(f"{attempt.recipe.name}: target {attempt.unit.name}: {error}.") from None
    return Traced(**found, sizes=sizes)


def _scripted(job: RunJob | CompareJob | LocateJob, attempt: Attempt, earlier: Results) -> Job:
    if TRACE in earlier:
        count = len(_recorded_samples(attempt.recipe, earlier[DRAW].values))
        del job["samples"][count:]
        job["script"] = Script(
            driver=attempt.jobs.driver(),
            traced=_traced(attempt, earlier),
            recorded=[earlier[TRACE].name(calls_file(it)) for it in range(len(job["samples"]))],
        )
    return job


def _graph(attempt: Attempt, earlier: Results) -> Graph:
    examples = (earlier[TRACE] if TRACE in earlier else earlier[DRAW]).name(EXAMPLES_FILE)
    graph = attempt.jobs.graph(attempt.unit.target, attempt.precision, attempt.on_cpu, examples)
    _fold_normalization(graph["model"], earlier[DRAW].values)
    if TRACE in earlier:
        graph["traced"] = _traced(attempt, earlier)
    return graph


def _calibrated(attempt: Attempt, earlier: Results) -> Calibrated:
    ranges = ranges_of(attempt, earlier)
    return Calibrated(
        graph=_graph(attempt, earlier),
        ranges=ranges and f"results/{ranges}",
        repair_biases=bool(ranges) and attempt.unit.target.repairs.biases,
    )


def _calibrate_job(attempt: Attempt, earlier: Results) -> Job:
    return attempt.jobs.calibrate(_graph(attempt, earlier), earlier[DRAW].values["calibration"])


def _lower_job(attempt: Attempt, earlier: Results) -> Job:
    own = earlier[TRACE].values["constants"] if TRACE in earlier else {}
    constants = own | attempt.recipe.model.constants
    calibrated = _calibrated(attempt, earlier)
    if mode := attempt.unit.target.performance_mode:  # only here, so that no other stage reruns
        calibrated["graph"]["quantization"]["performance_mode"] = mode
    return LowerJob(calibrated=calibrated, soc=attempt.unit.soc, constants=constants)


def _keeps_state(earlier: Results) -> bool:
    return any(method["state"] for method in earlier[LOWER].values["methods"])


def _in_a_row(attempt: Attempt, earlier: Results) -> list[Sample]:
    if attempt.recipe.model.has_a_driver or not _keeps_state(earlier):
        return []
    drawn = earlier[DRAW].values
    enough = SAMPLES_WITH_EXTRA_RUNS + CALLS_WITHOUT_A_DRIVER
    return [*drawn["evaluation"], *drawn["calibration"]][:enough]


def _run_job(attempt: Attempt, earlier: Results) -> Job:
    samples = evaluation_samples(attempt.recipe, earlier[DRAW].values)
    if not samples and not attempt.unit.target.described.is_emulated:
        samples = earlier[DRAW].values["calibration"][:1]  # some faults show only at the first call
    job = attempt.jobs.run(attempt.unit.target, earlier[LOWER].name(PTE_FILE), samples)
    job["keeps_state"], job["in_a_row"] = _keeps_state(earlier), _in_a_row(attempt, earlier)
    return _scripted(job, attempt, earlier)


def _replay_job(attempt: Attempt, earlier: Results) -> Job:
    job = cast(RunJob, _run_job(attempt, earlier))
    job["answers"] = f"results/{attempt.answers}"
    return job


def _compare_job(attempt: Attempt, earlier: Results) -> Job:
    samples, ran = evaluation_samples(attempt.recipe, earlier[DRAW].values), earlier[RUN]
    answers = [ran.name(answers_file(position)) for position in range(ran.values["answered"])]
    job = attempt.jobs.compare(_calibrated(attempt, earlier), samples, answers)
    job["in_a_row"] = _in_a_row(attempt, earlier)
    return _scripted(job, attempt, earlier)


def _locate_job(attempt: Attempt, earlier: Results) -> Job:
    drawn = earlier[DRAW].values
    samples = [*drawn["evaluation"], *drawn["calibration"]]
    job = attempt.jobs.locate(_graph(attempt, earlier), attempt.unit, samples)
    return _scripted(job, attempt, earlier)


def _evaluates(attempt: Attempt) -> bool:
    return attempt.recipe.data.evaluation > 0


DRAW: Stage[DrawResult] = Stage(
    name="draw", after=(), job=lambda attempt, _: attempt.jobs.draw(), subject=lambda attempt: None
)
TRACE: Stage[TraceResult] = Stage(
    name="trace",
    after=(DRAW,),
    job=_trace_job,
    is_needed=lambda attempt: attempt.recipe.model.is_traced,
    subject=lambda attempt: None,
)
CALIBRATE: Stage[None] = Stage(
    name="calibrate",
    after=(DRAW, TRACE),
    job=_calibrate_job,
    is_needed=lambda attempt: attempt.is_calibrated and not attempt.ranges,
    subject=lambda attempt: attempt.unit.name,  # all its SoCs share it
    is_divisible=lambda attempt: attempt.observer not in ("histogram", None),
)
LOWER: Stage[LowerResult] = Stage(name="lower", after=(DRAW, TRACE, CALIBRATE), job=_lower_job)
# Lowers again. This file is shipped, and the one above, which the host can run, is judged.
SHARE: Stage[LowerResult] = Stage(
    name="share",
    after=LOWER.after,
    job=_lower_job,
    is_needed=lambda attempt: attempt.unit.target.share_weights,
)
RUN: Stage[RunResult] = Stage(
    name="run",
    after=(DRAW, TRACE, LOWER),
    job=_run_job,
    is_divisible=lambda attempt: True,
)
COMPARE: Stage[CompareResult] = Stage(
    name="compare",
    after=(DRAW, TRACE, CALIBRATE, LOWER, RUN),
    job=_compare_job,
    is_needed=_evaluates,
    is_divisible=lambda attempt: True,
)
STAGES: tuple[Stage[Any], ...] = (DRAW, TRACE, CALIBRATE, LOWER, SHARE, RUN, COMPARE)
# Not on the way to a file: it is taken only after the backend has failed.
LOCATE: Stage[LocateResult] = Stage(name="locate", after=(DRAW, TRACE), job=_locate_job)
# For a device, these two take the place of RUN: one before the device runs, and one after.
RECORD: Stage[None] = Stage(name="record", after=RUN.after, job=_run_job)
REPLAY: Stage[RunResult] = Stage(name="replay", after=RUN.after, job=_replay_job)
