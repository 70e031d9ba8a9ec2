"""The gates on a task's metric and on regret, which need many samples to say anything."""

from collections.abc import Iterator

from toolchain.catalog.metrics import metric_named
from toolchain.output.manifest import GateResult
from toolchain.protocol.results import Comparison, Scores
from toolchain.recipe.targets import Gates

FLOOR_METRIC_SHARE = 0.5  # of the float model's top-1 or mIoU
FLOOR_METRIC_SAMPLES = 20  # fewer say too little
FLOOR_METRIC_AT_LEAST = 30.0  # a float model below this is guessing itself
FLOOR_REGRET = 5.0  # about ten points of top-1
REGRET_FOR_A_POINT = 0.5  # of top-1
_NO_METRIC = "there is no metric: give labels that fit the model, or set `data.metric`"


def metric_gates(figures: Comparison, gates: Gates) -> list[GateResult]:
    return [*_metric_drop(figures, gates), *min_metric(figures, gates), *_regret(figures, gates)]


def _lacking(gate: str) -> GateResult:
    return GateResult(gate=gate, passed=False, detail=_NO_METRIC, lacks_a_metric=True)


def _between(interval: list[float] | None) -> str:
    return f" (95% interval {interval[0]:.3g} to {interval[1]:.3g})" if interval else ""


def _is_unresolved(figures: Comparison, most: float) -> bool:
    """Whether these samples leave open that class scores lose more than `most`."""
    if not metric_named(figures["gated"]).is_of_classes or "regret" not in figures:
        return False
    interval = figures.get("drop_interval")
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
    if not is_floor and _is_unresolved(figures, most):
        passed &= figures["regret"] <= (regret := most * REGRET_FOR_A_POINT)
        detail += (
            f". The labels cannot show that, so regret counts too: it is {figures['regret']:.3g}, "
            f"and the most is {regret:.4g}"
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
