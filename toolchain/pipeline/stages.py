"""The stages on the way to one file: what each follows, when it is needed, and its job.

This is the only place that knows their order. Building and `--explain` both walk it.
"""

from typing import Any

from toolchain.errors import UsageError
from toolchain.judge.floors import CLOSE_ENOUGH_DB
from toolchain.pipeline.scheduler import Spread
from toolchain.pipeline.searching import slices_of
from toolchain.pipeline.stage import Attempt, Results, Stage
from toolchain.protocol import (
    GRAPHS_FILE,
    PLAN_FILE,
    PTE_FILE,
    RESULT_FILE,
    answers_file,
    calls_file,
    jobs,
    results,
)  # fmt: skip
from toolchain.protocol.jobs import Job, Sample
from toolchain.protocol.signatures import (
    CALLS_WITHOUT_A_DRIVER,
    SAMPLES_WITH_EXTRA_RUNS,
    bounds_by_method,
)
from toolchain.recipe.schema import Recipe

_SAMPLES_TO_LOCATE, _TEXTS_WITH_EXTRA_RUNS = 3, 1


def _to_evaluate(recipe: Recipe, drawn: results.DrawResult) -> list[Sample]:
    """With none left over, calibration samples stand in, for the floor only."""
    return (drawn["evaluation"] or drawn["calibration"])[: recipe.evaluation_count]


def evaluation_samples(recipe: Recipe, earlier: Results) -> list[Sample]:
    """Fewer than were drawn, where their calls or their answers are too large to keep."""
    samples = _to_evaluate(recipe, earlier[DRAW].values)
    return samples[: earlier[REFERENCE].values["evaluated"]] if REFERENCE in earlier else samples


def plan_of(attempt: Attempt, earlier: Results) -> str | None:
    return earlier[PLAN].hashes[PLAN_FILE] if PLAN in earlier else attempt.plan


def _judged_first(earlier: Results) -> list[Sample]:
    return [*earlier[DRAW].values["evaluation"], *earlier[DRAW].values["calibration"]]


def _recorded(earlier: Results) -> dict[str, str]:
    """The file of calls, by the index of each sample that has one."""
    return {
        str(it["index"]): result.name(calls_file(it["index"]))
        for result in earlier.only((TRACE, REFERENCE)).by_name.values()
        for it in _judged_first(earlier)
        if calls_file(it["index"]) in result.hashes
    }


def _trace_job(attempt: Attempt, earlier: Results) -> Job:
    recipe, drawn, target = attempt.recipe, earlier[DRAW].values, attempt.unit.target
    recorded = _to_evaluate(recipe, drawn) or drawn["calibration"][:1]
    if recipe.model.described_task.gives_text:  # one long call holds many answers
        recorded = recorded[:_TEXTS_WITH_EXTRA_RUNS]
    # The graphs are traced on the first, so that they do not depend on how many are evaluated.
    first, *others = drawn["calibration"]
    return jobs.TraceJob(
        seed=recipe.seed,
        onednn=recipe.toolchain.onednn,
        model=attempt.jobs.model(target.described, drawn),
        driver=attempt.driver,
        data=attempt.jobs.data(),
        samples=[first, *drawn["evaluation"], *others],
        recorded=[it["index"] for it in recorded[:SAMPLES_WITH_EXTRA_RUNS]],
        sizes=target.sizes,
        checks_the_export=bool(recipe.evaluation_count or not recipe.model.hub),
    )


def _graphs(attempt: Attempt, earlier: Results) -> jobs.Graphs:
    recipe, unit, traced = attempt.recipe, attempt.unit, earlier[TRACE].values["traced"]
    try:
        unit.target.sizes_for(bounds_by_method(traced["signatures"]))
    except ValueError as error:  # `check` does not see the bounds of a .pt2
        raise UsageError(f"{recipe.name}: target {unit.name}: {error}.") from None
    return jobs.Graphs(
        seed=recipe.seed,
        onednn=recipe.toolchain.onednn,
        model=attempt.jobs.model(unit.target.described, earlier[DRAW].values, traced.get("read")),
        file=earlier[TRACE].name(GRAPHS_FILE),
    )


def _script(attempt: Attempt, earlier: Results) -> jobs.Script:
    traced, driver = earlier[TRACE].values["traced"], attempt.driver
    row = _judged_first(earlier)[: SAMPLES_WITH_EXTRA_RUNS + CALLS_WITHOUT_A_DRIVER]
    return jobs.Script(
        seed=attempt.recipe.seed,
        data=attempt.jobs.data(),
        driver=driver,
        traced=traced,
        recorded=_recorded(earlier),
        in_a_row=row if traced["keeps_state"] and not driver else [],
    )


def _plan_job(attempt: Attempt, earlier: Results) -> jobs.PlanJob:
    return jobs.PlanJob(
        graphs=_graphs(attempt, earlier),
        sdk=attempt.sdk,
        draft=attempt.draft,
        script={**_script(attempt, earlier), "recorded": {}, "in_a_row": []},  # for judging alone
        samples=earlier[DRAW].values["calibration"],
        search=attempt.search,
        aim=attempt.aim,
    )


def _lower_job(attempt: Attempt, earlier: Results, **instead: Any) -> Job:
    target = attempt.unit.target
    return jobs.LowerJob(
        graphs=_graphs(attempt, earlier),
        sdk=attempt.sdk,
        plan=f"results/{plan_of(attempt, earlier)}",
        soc=attempt.unit.soc,
        options=target.values_of(target.described.options) | instead,
        constants=earlier[TRACE].values["traced"]["constants"] | attempt.recipe.model.constants,
    )


def _reference_job(attempt: Attempt, earlier: Results) -> Job:
    samples = evaluation_samples(attempt.recipe, earlier)
    # Calibration's samples may hold the only rare events. A driver's calls on them are not kept.
    spare = [] if attempt.recipe.model.has_a_driver else earlier[DRAW].values["calibration"]
    return jobs.ReferenceJob(
        graphs=_graphs(attempt, earlier),
        script=_script(attempt, earlier),
        samples=samples,
        most_bytes=attempt.jobs.most_kept_bytes,
        spare=[it for it in spare if it not in samples],
    )


def _judged(
    attempt: Attempt, earlier: Results, most: int | None
) -> tuple[list[Sample], list[Sample]]:
    """The first of the draw, and those that were picked because they are hard."""
    drawn = evaluation_samples(attempt.recipe, earlier)[:most]
    hard = earlier[REFERENCE].values["unusual"] if REFERENCE in earlier else []
    if SURVEY in earlier and not attempt.recipe.data.pte_evaluation:
        worst = earlier[SURVEY].values["worst"][: 1 if attempt.writes_tokens else None]
        hard = [*hard, *(it for it in worst if it not in hard)]
    return drawn, [it for it in hard if it not in drawn]


def _run_job(attempt: Attempt, earlier: Results) -> Job:
    backend = attempt.unit.target.described
    drawn, picked = _judged(attempt, earlier, attempt.most_runs)
    if not drawn and not backend.is_emulated:
        drawn = earlier[DRAW].values["calibration"][:1]  # some faults show only at the first call
    runner = attempt.device or jobs.OnTheHost(
        kind="host", pte=earlier[LOWER].name(PTE_FILE), backend=backend.name, sdk=attempt.sdk
    )
    return jobs.RunJob(runner=runner, script=_script(attempt, earlier), samples=[*drawn, *picked])


def _simulate_job(attempt: Attempt, earlier: Results) -> Job:
    runner = jobs.OnTheGraph(
        kind="graph",
        graphs=_graphs(attempt, earlier),
        sdk=attempt.sdk,
        plan=f"results/{plan_of(attempt, earlier)}",
    )
    drawn, picked = _judged(attempt, earlier, attempt.most_simulated)
    return jobs.RunJob(runner=runner, script=_script(attempt, earlier), samples=[*drawn, *picked])


def _compare_job(attempt: Attempt, earlier: Results) -> Job:
    """Before the file has run, this is the survey of all samples."""
    drawn, picked = _judged(attempt, earlier, attempt.most_runs if RUN in earlier else None)
    files = [answers_file(it["index"]) for it in (*drawn, *picked)]
    metric, users_metric = attempt.jobs.metric()
    simulated = files[: attempt.most_simulated] if SIMULATE in earlier else []
    return jobs.CompareJob(
        graphs=_graphs(attempt, earlier),
        sdk=attempt.sdk,
        plan=f"results/{plan_of(attempt, earlier)}",
        script=_script(attempt, earlier),
        samples=[*drawn, *picked],
        drawn=len(drawn),
        reference=earlier[REFERENCE].name(RESULT_FILE),
        references=[earlier[REFERENCE].name(it) for it in files],
        simulated=[earlier[SIMULATE].name(it) for it in simulated],
        answers=[earlier[RUN].name(it) for it in files] if RUN in earlier else [],
        metric=metric,
        users_metric=users_metric,
        slices=slices_of(attempt.recipe),
    )


def _locate_job(attempt: Attempt, earlier: Results) -> Job:
    samples = _judged_first(earlier)[:_SAMPLES_TO_LOCATE]
    precision = attempt.unit.target.described.precision(attempt.precision)
    return jobs.LocateJob(
        graphs=_graphs(attempt, earlier),
        sdk=attempt.sdk,
        draft=attempt.draft,
        script=_script(attempt, earlier),
        samples=samples[: len(_recorded(earlier))] if attempt.driver else samples,
        soc=attempt.unit.soc,
        enough_db=max(CLOSE_ENOUGH_DB, precision.least_sqnr_db or 0),
    )


def _evaluates(attempt: Attempt) -> bool:
    return attempt.recipe.evaluation_count > 0


def _subject_of_a_trace(attempt: Attempt) -> str | None:
    """Targets share one, unless they have methods of their own."""
    target, model = attempt.unit.target, attempt.recipe.model
    is_its_own = target.sizes or model.methods_on(target.described) != model.all_methods
    return attempt.unit.name if is_its_own else None


def _spread_of_a_plan(attempt: Attempt) -> Spread:
    """Between two runs over the samples, one process prepares the next graph."""
    is_in_order = attempt.unit.target.observer == "histogram" and not attempt.search
    return "shared" if attempt.is_static and not is_in_order else "one"


def _spread_of_a_run(attempt: Attempt) -> Spread:
    """The emulator is so slow that it also needs the cores which other steps are about to leave."""
    if attempt.device:
        return "one"
    return "shared" if attempt.unit.target.described.is_emulated else "free"


DRAW: Stage[results.DrawResult] = Stage(
    name="draw", after=(), job=lambda attempt, _: attempt.jobs.draw(), subject=lambda attempt: None
)
TRACE: Stage[results.TraceResult] = Stage(
    name="trace",
    after=(DRAW,),
    job=_trace_job,
    subject=_subject_of_a_trace,
    is_of_the_float_model=True,
)
PLAN: Stage[results.PlanResult] = Stage(
    name="plan",
    after=(DRAW, TRACE),
    job=_plan_job,
    is_needed=lambda attempt: not attempt.plan,
    subject=lambda attempt: attempt.unit.name,  # all its SoCs share it
    spread=_spread_of_a_plan,
    journal=lambda job: job | {"aim": None} if job["search"] else None,
)
LOWER: Stage[results.LowerResult] = Stage(
    name="lower",
    after=(DRAW, TRACE, PLAN),
    job=lambda attempt, earlier: _lower_job(attempt, earlier, share_weights=False),
    is_needed=lambda attempt: not attempt.device,
)
# Lowers again. This file is shipped, and the one above, which the host can run, is judged.
SHARE: Stage[results.LowerResult] = Stage(
    name="share",
    after=LOWER.after,
    job=_lower_job,
    is_needed=lambda attempt: attempt.unit.target.share_weights and not attempt.device,
)
REFERENCE: Stage[results.ReferenceResult] = Stage(
    name="reference",
    after=(DRAW, TRACE),
    job=_reference_job,
    is_needed=_evaluates,
    subject=TRACE.subject,
    is_of_the_float_model=True,
    spread=lambda attempt: "free",
)
SIMULATE: Stage[results.RunResult] = Stage(
    name="simulate",
    after=(DRAW, TRACE, PLAN, REFERENCE),
    job=_simulate_job,
    is_needed=lambda it: _evaluates(it) and it.draft["quantization"]["kind"] != "float",
    subject=PLAN.subject,
    spread=lambda attempt: "free",
)
SURVEY: Stage[results.SurveyResult] = Stage(
    name="survey",
    after=(DRAW, TRACE, PLAN, REFERENCE, SIMULATE),
    job=_compare_job,
    is_needed=lambda attempt: _evaluates(attempt) and attempt.most_runs is not None,
    subject=PLAN.subject,
    spread=lambda attempt: "free",
)
RUN: Stage[results.RunResult] = Stage(
    name="run",
    after=(DRAW, TRACE, LOWER, REFERENCE, SURVEY),
    job=_run_job,
    spread=_spread_of_a_run,
)
COMPARE: Stage[results.CompareResult] = Stage(
    name="compare",
    after=(DRAW, TRACE, PLAN, REFERENCE, SIMULATE, SURVEY, RUN),
    job=_compare_job,
    is_needed=lambda it: _evaluates(it) and not (it.device and it.device["answers"] is None),
    spread=lambda attempt: "free",
)
Lane = tuple[Stage[Any], ...]
# The lanes of one row run side by side, since lowering keeps only one core busy.
ROUTE: tuple[tuple[Lane, ...], ...] = (
    ((DRAW,),),
    ((TRACE, PLAN),),
    ((LOWER, SHARE), (REFERENCE, SIMULATE, SURVEY)),
    ((RUN, COMPARE),),
)
STAGES = tuple(stage for lanes in ROUTE for lane in lanes for stage in lane)
# Not on the way to a file: it is taken only after the backend has failed.
LOCATE: Stage[results.LocateResult] = Stage(name="locate", after=(DRAW, TRACE), job=_locate_job)


def accuracy_of(earlier: Results) -> results.Accuracy:
    """Where the file ran on a few samples, the other two forms have their figures on all."""
    accuracy: results.Accuracy = {**earlier[COMPARE].values, "not_run": None}
    if SURVEY in earlier:
        surveyed = earlier[SURVEY].values
        accuracy["float"], accuracy["quantized"] = surveyed["float"], surveyed["quantized"]
        accuracy["why_no_metric"] = surveyed["why_no_metric"]
    return accuracy
