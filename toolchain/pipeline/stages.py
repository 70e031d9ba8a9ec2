"""The stages on the way to one file: what each follows, when it is needed, and its job.

This is the only place that knows their order. Building and `--explain` both walk it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

from toolchain.errors import UsageError
from toolchain.pipeline.jobs import Jobs, quantization_of
from toolchain.pipeline.stage_store import StageResult
from toolchain.pipeline.units import Unit
from toolchain.protocol import EXAMPLES_FILE, PTE_FILE, RANGES_FILE, answers_file, calls_file
from toolchain.protocol.jobs import (
    Calibrated,
    CompareJob,
    Graph,
    Job,
    LocateJob,
    LowerJob,
    Model,
    ReferenceJob,
    RunJob,
    Sample,
    Script,
    StageName,
    Traced,
)
from toolchain.protocol.results import (
    Accuracy,
    CompareResult,
    DrawResult,
    LocateResult,
    LowerResult,
    ReferenceResult,
    RunResult,
    SurveyResult,
    TraceResult,
)
from toolchain.protocol.signatures import (
    CALLS_WITHOUT_A_DRIVER,
    FEW_SAMPLES,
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
    runs_on_all: bool = False  # even where it would run on a few by default

    @property
    def most_runs(self) -> int | None:
        """Of the evaluation samples, for the file. The quantized graph then takes the rest."""
        data = self.recipe.data
        is_slow = self.unit.target.described.is_emulated and data.evaluation is None
        return data.pte_evaluation or (FEW_SAMPLES if is_slow and not self.runs_on_all else None)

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


def _to_evaluate(recipe: Recipe, drawn: DrawResult) -> list[Sample]:
    """With none left over, calibration samples stand in, for the floor only."""
    return (drawn["evaluation"] or drawn["calibration"])[: recipe.evaluation_count]


def evaluation_samples(recipe: Recipe, earlier: Results) -> list[Sample]:
    """Fewer than were drawn, where their calls or their answers are too large to keep."""
    samples = _to_evaluate(recipe, earlier[DRAW].values)
    if REFERENCE in earlier:
        return samples[: earlier[REFERENCE].values["evaluated"]]
    return samples[: len(_recorded(earlier))] if recipe.model.has_a_driver else samples


def ranges_of(attempt: Attempt, earlier: Results) -> str | None:
    return earlier[CALIBRATE].hashes[RANGES_FILE] if CALIBRATE in earlier else attempt.ranges


def _in_traced_order(drawn: DrawResult) -> list[Sample]:
    return [*drawn["evaluation"], *drawn["calibration"]]


def _recorded(earlier: Results) -> dict[str, str]:
    """The file of calls, by the index of each sample that has one."""
    return {
        str(sample["index"]): earlier[TRACE].name(calls_file(position))
        for position, sample in enumerate(_in_traced_order(earlier[DRAW].values))
        if TRACE in earlier and calls_file(position) in earlier[TRACE].hashes
    }


def _trace_job(attempt: Attempt, earlier: Results) -> Job:
    drawn = earlier[DRAW].values
    recorded = len(_to_evaluate(attempt.recipe, drawn)) or 1
    if not attempt.recipe.model.has_a_driver:  # any other sample is one plain call
        recorded = min(recorded, SAMPLES_WITH_EXTRA_RUNS)
    job = attempt.jobs.trace(_in_traced_order(drawn), recorded)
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


def _scripted(
    job: ReferenceJob | RunJob | CompareJob | LocateJob, attempt: Attempt, earlier: Results
) -> Job:
    if TRACE in earlier:
        driver, traced = attempt.jobs.driver(), _traced(attempt, earlier)
        job["script"] = Script(driver=driver, traced=traced, recorded=_recorded(earlier))
    return job


def _examples(earlier: Results) -> str:
    return (earlier[TRACE] if TRACE in earlier else earlier[DRAW]).name(EXAMPLES_FILE)


def _graph(attempt: Attempt, earlier: Results) -> Graph:
    examples = _examples(earlier)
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
    enough = SAMPLES_WITH_EXTRA_RUNS + CALLS_WITHOUT_A_DRIVER
    return _in_traced_order(earlier[DRAW].values)[:enough]


def _reference_job(attempt: Attempt, earlier: Results) -> Job:
    drawn, samples = earlier[DRAW].values, evaluation_samples(attempt.recipe, earlier)
    # Calibration's samples may hold the only rare events. A driver's calls on them are not kept.
    spare = [] if attempt.recipe.model.has_a_driver else drawn["calibration"]
    job = attempt.jobs.reference(
        _examples(earlier), samples, [it for it in spare if it not in samples]
    )
    _fold_normalization(job["model"], drawn)
    job["in_a_row"] = _in_a_row(attempt, earlier)
    return _scripted(job, attempt, earlier)


def _judged(
    attempt: Attempt, earlier: Results, most: int | None
) -> tuple[list[Sample], list[Sample]]:
    """The first of the draw, and those that were picked because they are hard."""
    drawn = evaluation_samples(attempt.recipe, earlier)[:most]
    hard = earlier[REFERENCE].values["unusual"] if REFERENCE in earlier else []
    if SURVEY in earlier and not attempt.recipe.data.pte_evaluation:
        hard = [*hard, *(it for it in earlier[SURVEY].values["worst"] if it not in hard)]
    return drawn, [it for it in hard if it not in drawn]


def _run_job(attempt: Attempt, earlier: Results) -> Job:
    drawn, picked = _judged(attempt, earlier, attempt.most_runs)
    if not drawn and not attempt.unit.target.described.is_emulated:
        drawn = earlier[DRAW].values["calibration"][:1]  # some faults show only at the first call
    job = attempt.jobs.run(attempt.unit.target, earlier[LOWER].name(PTE_FILE), [*drawn, *picked])
    job["keeps_state"], job["in_a_row"] = _keeps_state(earlier), _in_a_row(attempt, earlier)
    return _scripted(job, attempt, earlier)


def _replay_job(attempt: Attempt, earlier: Results) -> Job:
    job = cast(RunJob, _run_job(attempt, earlier))
    job["answers"] = f"results/{attempt.answers}"
    return job


def _comparison(attempt: Attempt, earlier: Results, most: int | None) -> CompareJob:
    drawn, picked = _judged(attempt, earlier, most)
    job = attempt.jobs.compare(_calibrated(attempt, earlier), drawn, picked, earlier[REFERENCE])
    job["in_a_row"] = _in_a_row(attempt, earlier)
    return job


def _survey_job(attempt: Attempt, earlier: Results) -> Job:
    return _scripted(_comparison(attempt, earlier, None), attempt, earlier)


def _compare_job(attempt: Attempt, earlier: Results) -> Job:
    job = _comparison(attempt, earlier, attempt.most_runs)
    job["answers"] = [earlier[RUN].name(answers_file(it["index"])) for it in job["samples"]]
    return _scripted(job, attempt, earlier)


def _locate_job(attempt: Attempt, earlier: Results) -> Job:
    samples = _in_traced_order(earlier[DRAW].values)
    if attempt.recipe.model.has_a_driver:
        samples = samples[: len(_recorded(earlier))]
    job = attempt.jobs.locate(_graph(attempt, earlier), attempt.unit, samples)
    return _scripted(job, attempt, earlier)


def _evaluates(attempt: Attempt) -> bool:
    return attempt.recipe.evaluation_count > 0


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
REFERENCE: Stage[ReferenceResult] = Stage(
    name="reference",
    after=(DRAW, TRACE, LOWER),  # which shows whether the model keeps state
    job=_reference_job,
    is_needed=_evaluates,
    subject=lambda attempt: None,
    is_divisible=lambda attempt: True,
)
SURVEY: Stage[SurveyResult] = Stage(
    name="survey",
    after=(DRAW, TRACE, CALIBRATE, LOWER, REFERENCE),
    job=_survey_job,
    is_needed=lambda attempt: _evaluates(attempt) and attempt.most_runs is not None,
    subject=lambda attempt: attempt.unit.name,
    is_divisible=lambda attempt: True,
)
RUN: Stage[RunResult] = Stage(
    name="run",
    after=(DRAW, TRACE, LOWER, REFERENCE, SURVEY),
    job=_run_job,
    is_divisible=lambda attempt: True,
)
COMPARE: Stage[CompareResult] = Stage(
    name="compare",
    after=(DRAW, TRACE, CALIBRATE, LOWER, REFERENCE, SURVEY, RUN),
    job=_compare_job,
    is_needed=_evaluates,
    is_divisible=lambda attempt: True,
)
STAGES: tuple[Stage[Any], ...] = (
    DRAW,
    TRACE,
    CALIBRATE,
    LOWER,
    SHARE,
    REFERENCE,
    SURVEY,
    RUN,
    COMPARE,
)
# Not on the way to a file: it is taken only after the backend has failed.
LOCATE: Stage[LocateResult] = Stage(name="locate", after=(DRAW, TRACE), job=_locate_job)
# For a device, these two take the place of RUN: one before the device runs, and one after.
RECORD: Stage[None] = Stage(name="record", after=RUN.after, job=_run_job)
REPLAY: Stage[RunResult] = Stage(name="replay", after=RUN.after, job=_replay_job)


def accuracy_of(results: Results) -> Accuracy:
    """Where the file ran on a few samples, the other two forms have their figures on all."""
    accuracy: Accuracy = {**results[COMPARE].values, "not_run": None}
    if SURVEY in results:
        surveyed = results[SURVEY].values
        accuracy["float"], accuracy["quantized"] = surveyed["float"], surveyed["quantized"]
        accuracy["why_no_metric"] = surveyed["why_no_metric"]
    return accuracy
