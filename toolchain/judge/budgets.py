"""A task's budget, which stands in for the accuracy gates of a recipe that states none."""

from collections.abc import Iterator

from toolchain.catalog.budgets import BUDGETS
from toolchain.judge.floors import divergence
from toolchain.judge.metric_gates import agreement
from toolchain.output.manifest import GateResult
from toolchain.protocol.results import Closeness, Comparison

# With fewer, one near tie that falls the other way is more than the whole budget.
_SAMPLES_THAT_BEAR_A_TIE = 50
_OF_MANY_SAMPLES = ("max_regret", "min_agreement")


def budget_gates(figures: Comparison, *, on_all_samples: bool) -> Iterator[GateResult]:
    """Each is reported for the output that does worst by it."""
    count = figures["samples"]
    for gate, limit in BUDGETS.items():
        judged = [it for it in figures["outputs"].items() if gate in it[1].get("budget", ())]
        if not judged or (gate in _OF_MANY_SAMPLES and not on_all_samples):
            continue
        if gate == "max_kl":
            results = divergence(figures, gate, limit)
            worst_result = min(results, key=lambda it: it.passed)
            detail = worst_result.detail.replace("the most is", "the budget is")
            yield worst_result.model_copy(update={"is_budget": True, "detail": detail})
            continue
        if gate == "min_agreement":
            if "agreement" in figures:
                yield agreement(figures, limit).model_copy(update={"is_budget": True})
            continue
        sign = 1 if gate.startswith("max") else -1
        name, worst = max(judged, key=lambda it: sign * _figure(gate, it[1], count)[0])
        figure, words = _figure(gate, worst, count)
        yield GateResult(
            gate=gate,
            passed=sign * figure <= sign * limit,
            detail=f"output {name} has {words} on {count} samples; the budget is {limit:g}",
            is_budget=True,
        )


def budgets_for_many_samples(figures: Comparison) -> set[str]:
    budgets = (it.get("budget", ()) for it in figures["outputs"].values())
    return {gate for each in budgets for gate in each if gate in _OF_MANY_SAMPLES}


def _figure(gate: str, output: Closeness, samples: int) -> tuple[float, str]:
    if gate == "min_cosine":
        return output["cosine"], f"a cosine of {output['cosine']:.4f}"
    if gate == "min_sqnr_db":
        return output["sqnr_db"], f"{output['sqnr_db']:.1f} dB"
    regret, words = output["regret"], f"a regret of {output['regret']:.3g} points"
    if regret <= BUDGETS[gate] or not 1 < samples < _SAMPLES_THAT_BEAR_A_TIE:
        return regret, words
    rest = regret - output["worst_regret"]
    return rest, f"{words} ({rest:.3g} without its worst sample)"
