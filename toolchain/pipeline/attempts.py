"""What an attempt came to, and the climb through a target's precisions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from toolchain.catalog.budgets import BUDGETS
from toolchain.judge.advice import advice_on
from toolchain.judge.gates import (
    blame,
    failed_by_the_graph,
    falls_short_of_its_graph,
    judge,
    needs_every_sample,
    suspects_an_op,
)
from toolchain.output.manifest import CPU_REPAIR, Artifact, GateResult, Manifest, Rung, chosen_trial
from toolchain.output.pte import inspect_pte
from toolchain.output.pte_facts import delegates_of, libraries_of
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.jobs import Jobs
from toolchain.pipeline.scheduler import Failed
from toolchain.pipeline.searching import AIMS, can_search
from toolchain.pipeline.stage import Attempt, Results
from toolchain.pipeline.stage_store import StageResult
from toolchain.pipeline.stages import (
    COMPARE,
    DRAW,
    LOCATE,
    LOWER,
    PLAN,
    SHARE,
    SURVEY,
    TRACE,
    accuracy_of,
)
from toolchain.pipeline.units import Unit
from toolchain.pipeline.walk import Obtain, Walk, take, walk_stages
from toolchain.protocol import PLAN_FILE, PTE_FILE, RANGES_FILE
from toolchain.protocol.results import Culprit, LowerResult, Repair

_HELPED_BY_A_MARGIN = {*BUDGETS, "max_metric_drop", "min_metric"}


@dataclass(frozen=True)
class Built:
    walk: Walk
    artifact: Artifact

    @property
    def pte(self) -> Path:
        return _shipped(self.walk.results).path(PTE_FILE)

    @property
    def blames_recipe(self) -> bool:
        return bool(self.walk.failed and self.walk.failed.kind == "recipe")

    @property
    def ends_the_climb(self) -> bool:
        """After a crash or a timeout, another host might have shipped this very precision."""
        failed = self.walk.failed
        is_final = failed and (
            failed.kind not in ("error", "fault") or failed.stage in ("draw", "trace", "reference")
        )
        return bool(self.artifact.status == "passed" or is_final or self.walk.missing)


def _shipped(results: Results) -> StageResult[LowerResult]:
    return results[SHARE if SHARE in results else LOWER]


def attempt_for(inputs: Inputs, unit: Unit, precision: str) -> Attempt:
    return Attempt(recipe=inputs.recipe, jobs=Jobs(inputs), unit=unit, precision=precision)


def build_unit(inputs: Inputs, unit: Unit, obtain: Obtain, baseline: Manifest | None) -> Built:
    """Stops early where `obtain` has no result yet, which the walk then lists as missing."""
    tried = list(_climb(inputs, unit, obtain, baseline))
    built = tried[-1]
    if not built.ends_the_climb:
        # A precision that was built says more than a later one that could not be.
        built = next((it for it in reversed(tried) if it.artifact.status != "error"), built)
    artifact = built.artifact
    if unit.target.is_auto:
        artifact.rungs = [_rung(it.artifact) for it in tried]
    if artifact.status != "passed":
        results, gates = built.walk.results, inputs.recipe.gates_for(unit.name)
        drawn = results[DRAW].values["calibration"] if DRAW in results else []
        artifact.advice = [*advice_on(artifact, unit.target, gates, len(drawn))]
    return built


def _climb(
    inputs: Inputs, unit: Unit, obtain: Obtain, baseline: Manifest | None
) -> Iterator[Built]:
    target, recipe = unit.target, inputs.recipe
    first = attempt_for(inputs, unit, target.precisions_to_try(unit.soc)[0])
    is_a_transformer = target.is_auto and _is_a_transformer(first, obtain)
    searches = target.is_auto and can_search(recipe, unit)
    ladder = target.precisions_to_try(unit.soc, of_a_transformer=is_a_transformer)
    if searches and target.described.precision(ladder[0]).kind == "static":
        ladder = target.precisions_to_try(unit.soc)  # the search widens the layers that need it
    for rung, precision in enumerate(ladder if recipe.evaluation_count else ladder[:1]):
        attempt: Attempt | None = replace(first, precision=precision)
        aims = AIMS[:1] if rung else AIMS
        if searches and target.described.precision(precision).kind == "static":
            attempt = replace(first, precision=precision, aim=aims[0])
        for aim in [*aims[1:], None]:
            if attempt:
                built = _build_around_faults(attempt, obtain, baseline, has_a_retry=bool(aim))
                yield built
                attempt = _tighter(built, attempt, aim)
        is_too_large = any(it.gate == "max_size" and not it.passed for it in built.artifact.gates)
        smallest = target.described.smallest
        if is_too_large and is_a_transformer and smallest and not (rung or target.ladder):
            yield _build_around_faults(replace(first, precision=smallest), obtain, baseline)
            return
        if built.ends_the_climb:
            return


def _is_a_transformer(attempt: Attempt, obtain: Obtain) -> bool:
    walk = Walk(attempt)
    take(walk, DRAW, obtain)
    take(walk, TRACE, obtain)
    return TRACE in walk.results and walk.results[TRACE].values["is_a_transformer"]


def _tighter(built: Built, attempt: Attempt, aim: float | None) -> Attempt | None:
    """Where the search met its aim, and the file still lost too much."""
    artifact = built.artifact
    failed = {it.gate for it in artifact.gates if not it.passed}
    if not (aim and attempt.aim and artifact.lost_in and failed <= _HELPED_BY_A_MARGIN):
        return None
    if artifact.lost_in == "lowering" and falls_short_of_its_graph(artifact):
        return None  # the search sees only the graph
    chosen = artifact.chosen_trial
    if not chosen or not 0 < chosen["share"] <= attempt.aim:
        return None
    return replace(attempt, aim=min(aim, float(f"{chosen['share'] / 2:.2g}")))


def _lost_in_the_survey(attempt: Attempt, results: Results) -> list[GateResult]:
    """The gates by which a tighter attempt is sure to follow. The emulator can then be spared."""
    if not (attempt.aim and SURVEY in results and (graph := results[SURVEY].values["quantized"])):
        return []
    failed = failed_by_the_graph(graph, attempt.recipe.gates_for(attempt.unit.name))
    chosen = chosen_trial(results[PLAN].values["search"])
    has_met_its_aim = chosen and 0 < chosen["share"] <= attempt.aim
    return failed if has_met_its_aim and {it.gate for it in failed} <= _HELPED_BY_A_MARGIN else []


def _build_around_faults(
    attempt: Attempt, obtain: Obtain, baseline: Manifest | None, *, has_a_retry: bool = False
) -> Built:
    built = build_attempt(attempt, obtain, baseline, has_a_retry=has_a_retry)
    walk, artifact = built.walk, built.artifact
    if not (_is_the_backends(walk.failed) if walk.failed else suspects_an_op(artifact)):
        return built
    take(walk, LOCATE, obtain)
    if LOCATE not in walk.results:
        if walk.failed and walk.failed.message != artifact.error:
            artifact.error = "\n".join([*artifact.problems, walk.failed.message])
            artifact.status = "error"
        return built
    located = walk.results[LOCATE].values
    artifact.culprits = culprits = located["culprits"]
    if not (located["is_cured"] and attempt.unit.target.repairs.cpu_fallback):
        return built
    on_cpu = tuple(culprit["node"] for culprit in culprits)
    again = build_attempt(replace(attempt, on_cpu=on_cpu), obtain, baseline)
    again.artifact.repairs += map(_as_repair, culprits)
    return again


def _is_the_backends(failed: Failed) -> bool:
    if failed.stage == "share":  # its twin was built, so no op is at fault
        return False
    return failed.kind == "fault" or (failed.kind == "crashed" and failed.stage in ("lower", "run"))


def _as_repair(culprit: Culprit) -> Repair:
    detail = f"{culprit['fault']} with this op, so it is left on the CPU: {culprit['place']}"
    return Repair(repair=CPU_REPAIR, module=culprit["module"], node=culprit["node"], detail=detail)


def build_attempt(
    attempt: Attempt, obtain: Obtain, baseline: Manifest | None = None, *, has_a_retry: bool = False
) -> Built:
    def lost(results: Results) -> list[GateResult]:
        return _lost_in_the_survey(attempt, results) if has_a_retry else []

    walk = walk_stages(attempt, obtain, lost)
    artifact = _artifact(walk)
    if not (walk.failed or walk.missing) and (failed := lost(walk.results)):
        artifact.gates, artifact.lost_in, artifact.status = failed, "quantization", "gate-failed"
    elif not (walk.failed or walk.missing):
        gates = attempt.recipe.gates_for(attempt.unit.name)
        artifact.gates = judge(artifact, gates, baseline)
        artifact.lost_in = blame(artifact, gates)
        artifact.status = "passed" if all(it.passed for it in artifact.gates) else "gate-failed"
        is_open = attempt.most_runs and not attempt.recipe.data.pte_evaluation
        lacks_a_cause = walk.attempt.most_simulated and artifact.lost_in
        if lacks_a_cause or (is_open and needs_every_sample(artifact, gates)):
            return build_attempt(replace(attempt, runs_on_all=True), obtain, baseline)
    return Built(walk, artifact)


def _artifact(walk: Walk) -> Artifact:
    attempt, results = walk.attempt, walk.results
    unit = attempt.unit
    artifact = Artifact(
        file=attempt.recipe.file_name(unit.name, unit.soc),
        target=unit.name,
        backend=unit.target.backend,
        soc=unit.soc,
        precision=attempt.precision,
        status="error",
        error=walk.failed.message if walk.failed else None,
    )
    if PLAN in results:
        kept = {"plan": PLAN_FILE, "calibrate": RANGES_FILE}
        hashes, artifact.search = results[PLAN].hashes, results[PLAN].values["search"]
        artifact.stages |= {key: hashes[file] for key, file in kept.items() if file in hashes}
    if LOWER in results:
        traced, lowered, shipped = (
            results[TRACE].values,
            _shipped(results).values,
            _shipped(results),
        )
        artifact.sha256 = artifact.stages["lower"] = shipped.hashes[PTE_FILE]
        if SHARE in results:
            artifact.judged_twin = results[LOWER].hashes[PTE_FILE]
        artifact.pte = facts = inspect_pte(shipped.path(PTE_FILE))
        artifact.methods, artifact.libraries = traced["methods"], libraries_of(facts)
        artifact.bytes, artifact.partitions = facts["bytes"], len(delegates_of(facts))
        artifact.outputs, artifact.unused_weights = traced["outputs"], traced["unused_weights"]
        artifact.repairs, artifact.cpu_ops = list(lowered["repairs"]), lowered["cpu_ops"]
        artifact.float_weights, artifact.wide_share = (
            lowered["float_weights"],
            lowered["wide_share"],
        )
        artifact.cache_bytes = lowered["cache_bytes"]
        artifact.idle_overrides, artifact.traffic = lowered["idle_overrides"], lowered["traffic"]
    if COMPARE in results:
        artifact.evaluation = compared = accuracy_of(results)
        artifact.sqnr_db = compared["pte"]["sqnr_db"] if compared["pte"] else None
    return artifact


def _rung(artifact: Artifact) -> Rung:
    return Rung(
        precision=artifact.precision,
        status=artifact.status,
        bytes=artifact.bytes,
        sqnr_db=artifact.sqnr_db,
        problems=artifact.problems,
        wide_share=artifact.wide_share,
    )
