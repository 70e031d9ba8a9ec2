"""What the search for a plan is asked: by which gates it measures, and which precisions it has."""

import math

from toolchain.catalog.budgets import BUDGETS, agreement_for, regret_for
from toolchain.catalog.metrics import metric_named
from toolchain.pipeline.units import Unit
from toolchain.protocol.jobs import Search, Slice
from toolchain.recipe.schema import Recipe
from toolchain.recipe.targets import Gates

# The shares of what the gates allow at which `auto` aims, one after the other. The first leaves a
# margin, since the verdict comes from other samples and from the file.
AIMS = (0.6, 0.25, 0.1)


def can_search(recipe: Recipe, unit: Unit) -> bool:
    has_tokens = recipe.model.described_task.reading == "tokens"
    return bool(recipe.evaluation_count and unit.target.search_trials and not has_tokens)


def search_for(recipe: Recipe, unit: Unit, precision: str, *, has_an_aim: bool) -> Search:
    """Without an aim it does not read the gates, so a change to one builds nothing again."""
    ladder = unit.target.precisions_to_try(unit.soc)
    later = ladder[ladder.index(precision) + 1 :] if has_an_aim and precision in ladder else []
    backend, target = unit.target.described, unit.target
    wider = [it for it in later if not backend.precision(it).weight_bits]
    if has_an_aim and backend.fallback and target.repairs.cpu_fallback and not target.ladder:
        wider.append(backend.fallback.name)
    return Search(
        gates=_limits(recipe.gates_for(unit.name), recipe) if has_an_aim else {},
        slices=slices_of(recipe),
        wider=wider,
        most_trials=unit.target.search_trials,
    )


def _limits(gates: Gates, recipe: Recipe) -> dict[str, float]:
    """The search knows no labels. For a gate on a metric it takes what stands in for one."""
    known = set(BUDGETS)
    limits = gates.model_dump(include=known, exclude_none=True)
    if (drop := gates.max_metric_drop) is None:
        return limits
    metric = metric_named(recipe.data.metric or next(iter(recipe.model.described_task.metrics), ""))
    if metric.is_of_classes:
        limits["max_regret"] = min(regret_for(drop), limits.get("max_regret", math.inf))
    elif metric.is_of_boxes:
        limits["min_agreement"] = max(agreement_for(drop), limits.get("min_agreement", 0))
    return limits


def slices_of(recipe: Recipe) -> dict[str, Slice]:
    return {
        name: Slice(output=it.output, axis=it.axis, start=it.start, stop=it.stop)
        for name, it in recipe.model.slices.items()
    }
