"""The gates that need many samples to say anything: on a task's metric, regret and agreement."""

from collections.abc import Iterator

from toolchain.catalog.budgets import agreement_for, regret_for
from toolchain.catalog.metrics import metric_named
from toolchain.output.manifest import GateResult
from toolchain.protocol.results import Comparison, Scores
from toolchain.recipe.targets import Gates

FLOOR_METRIC_SHARE = 0.5  # of the float model's top-1 or mIoU
FLOOR_METRIC_SAMPLES = 20  # fewer say too little
FLOOR_METRIC_AT_LEAST = 30.0  # a float model below this is guessing itself
FLOOR_REGRET = 5.0  # about ten points of top-1
LEAST_TELLING_MAP = 5.0  # below this, the labels hardly fit the float model
_NO_METRIC = "there is no metric: give labels that fit the model, or set `data.metric`"


def metric_gates(figures: Comparison, gates: Gates) -> list[GateResult]:
    results = [*_metric_drop(figures, gates), *min_metric(figures, gates), *_regret(figures, gates)]
    if gates.min_agreement is not None:
        results.append(agreement(figures, gates.min_agreement))
    return results


def agreement(figures: Comparison, least: float) -> GateResult:
    if (figure := figures.get("agreement")) is None:
        detail = "the float model is sure of no detection; give photos that show its classes"
        return GateResult(gate="min_agreement", passed=False, detail=detail, lacks_a_metric=True)
    detail = (
        f"agreement is {figure:.3g}{_between(figures.get('agreement_interval'))} with float's "
        f"{figures['detections']:,} confident detections on {figures['samples']} samples; the "
        f"least is {least:g}"
    )
    return GateResult(gate="min_agreement", passed=figure >= least, detail=detail)


def _lacking(gate: str) -> GateResult:
    return GateResult(gate=gate, passed=False, detail=_NO_METRIC, lacks_a_metric=True)


def _between(interval: list[float] | None) -> str:
    return f" (95% interval {interval[0]:.3g} to {interval[1]:.3g})" if interval else ""


def _is_unresolved(figures: Comparison, most: float) -> bool:
    """Whether these samples leave open that more than `most` is lost."""
    interval, name = figures.get("drop_interval"), str(figures["gated"])
    if metric_named(name).is_of_boxes and figures["reference_metrics"][name] < LEAST_TELLING_MAP:
        return True
    return not interval or interval[1] > most or figures["scored_samples"] < FLOOR_METRIC_SAMPLES


def _metric_drop(figures: Comparison, gates: Gates) -> Iterator[GateResult]:
    metric, most = metric_named(name := figures["gated"]), gates.max_metric_drop
    if name is None:
        if most is not None:
            yield _lacking("max_metric_drop")
        return
    before, after = figures["reference_metrics"][name], figures["metrics"][name]
    count, is_floor = figures["scored_samples"], most is None
    if most is None:
        has_enough = metric.floor_samples is not None and count >= metric.floor_samples
        if gates.waives_floors or not has_enough or before < FLOOR_METRIC_AT_LEAST:
            return
        most = before * (1 - FLOOR_METRIC_SHARE)
    passed = round(drop := metric.drop(before, after), 6) <= most
    detail = (
        f"{name} goes from {before:.4g} to {after:.4g} on {count} samples, a drop of "
        f"{drop:.3g}{_between(figures.get('drop_interval'))}; it may drop by {most:.4g}"
    )
    is_open = not is_floor and _is_unresolved(figures, most)
    if is_open and metric.is_of_classes and "regret" in figures:
        passed &= figures["regret"] <= (regret := regret_for(most))
        detail += (
            f". The labels cannot show that, so regret counts too: it is {figures['regret']:.3g}, "
            f"and the most is {regret:.4g}"
        )
    elif is_open and metric.is_of_boxes and "agreement" in figures:
        passed &= figures["agreement"] >= (least := agreement_for(most))
        detail += (
            ". The labels cannot show that, so agreement counts too: it is "
            f"{figures['agreement']:.3g}, and the least is {least:.4g}"
        )
    yield GateResult(gate="max_metric_drop", passed=passed, detail=detail, is_floor=is_floor)


def min_metric(scores: Scores, gates: Gates) -> list[GateResult]:
    if (least := gates.min_metric) is None:
        return []
    if (name := scores["gated"]) is None:
        return [_lacking("min_metric")]
    found = f"{name} is {scores['metrics'][name]:.4g}{_between(scores['intervals'].get(name))}"
    detail = f"{found} on {scores['scored_samples']} samples; the least is {least:g}"
    return [GateResult(gate="min_metric", passed=scores["metrics"][name] >= least, detail=detail)]


def _regret(figures: Comparison, gates: Gates) -> Iterator[GateResult]:
    most, is_floor = gates.max_regret, gates.max_regret is None
    if most is None:
        if not figures.get("is_of_classes") or gates.waives_floors or gates.judges_a_metric:
            return
        most = max(FLOOR_REGRET, 100 / figures["samples"])  # one sample decides nothing
    if (regret := figures.get("regret")) is None:
        detail = "the first output holds no class scores; remove this gate, or reorder `outputs`"
        yield GateResult(gate="max_regret", passed=False, detail=detail)
        return
    detail = (
        f"regret is {regret:.3g} points{_between(figures.get('regret_interval'))} on "
        f"{figures['samples']} samples; the most is {most:.3g}"
    )
    yield GateResult(gate="max_regret", passed=regret <= most, detail=detail, is_floor=is_floor)
