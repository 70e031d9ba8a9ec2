"""Taking one attempt through the stages, as far as there are results."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from toolchain.errors import UsageError
from toolchain.pipeline.scheduler import Failed, Outcome, Step
from toolchain.pipeline.stage import Attempt, Results, Stage
from toolchain.pipeline.stages import DRAW, ROUTE, Lane, evaluation_samples
from toolchain.protocol.results import DrawResult
from toolchain.protocol.signatures import FEW_SAMPLES

Obtain = Callable[[Step], Outcome | None]
"""Gives none for a step that has yet to run."""


@dataclass
class Walk:
    attempt: Attempt
    results: Results = field(default_factory=Results)
    failed: Failed | None = None
    missing: list[Step] = field(default_factory=list)  # these could run now
    waiting: list[Stage[Any]] = field(default_factory=list)  # these need a missing result


def walk_stages(
    attempt: Attempt, obtain: Obtain, is_lost: Callable[[Results], object] = lambda _: False
) -> Walk:
    walk = Walk(attempt)
    for lanes in ROUTE:
        _take_side_by_side(walk, lanes, obtain)
        if walk.failed or is_lost(walk.results):
            break
        if DRAW in lanes[0] and DRAW in walk.results:
            _require_samples_for_gates(attempt, walk.results[DRAW].values)
            if len(evaluation_samples(attempt.recipe, walk.results)) <= FEW_SAMPLES:
                walk.attempt = replace(attempt, runs_on_all=True)
    return walk


def _take_side_by_side(walk: Walk, lanes: Sequence[Lane], obtain: Obtain) -> None:
    def follow(lane: Lane) -> Walk:
        own = Walk(walk.attempt, walk.results)
        for stage in lane:
            if stage.is_needed(own.attempt) and not own.failed:
                take(own, stage, obtain)
        return own

    with ThreadPoolExecutor(len(lanes)) as pool:
        for own in list(pool.map(follow, lanes)):
            walk.results = Results({**walk.results.by_name, **own.results.by_name})
            walk.failed = walk.failed or own.failed
            walk.missing += own.missing
            walk.waiting += own.waiting


def take(walk: Walk, stage: Stage[Any], obtain: Obtain) -> None:
    attempt = walk.attempt
    if any(it.is_needed(attempt) and it not in walk.results for it in stage.after):
        walk.waiting.append(stage)
        return
    job = stage.job(attempt, walk.results.only(stage.after))
    step = Step(
        stage=stage.name,
        slot=stage.slot(attempt),
        label=stage.label(attempt),
        job=job,
        journal=stage.journal(job),
        spread=stage.spread(attempt),
    )
    if (outcome := obtain(step)) is None:
        walk.missing.append(step)
    elif isinstance(outcome, Failed):
        walk.failed = outcome
    else:
        walk.results = Results({**walk.results.by_name, stage.name: outcome})


def _require_samples_for_gates(attempt: Attempt, drawn: DrawResult) -> None:
    recipe = attempt.recipe
    if (keys := recipe.gates_for(attempt.unit.name).accuracy_keys) and not drawn["evaluation"]:
        raise UsageError(
            f"{recipe.name}: calibration takes all {drawn['available']} samples, which leaves "
            f"none for the gate {keys[0]}. Lower `data.calibration`, or add data."
        )
