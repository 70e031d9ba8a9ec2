"""What is kept of each sample, and the figures that those rows add up to."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

import torch

from toolchain.protocol.jobs import Slice
from toolchain.protocol.results import Comparison, Scores
from toolchain.worker.measure import closeness, metrics
from toolchain.worker.measure.closeness import Sums
from toolchain.worker.measure.metrics import Outputs, Score

Form = Literal["float", "quantized", "pte"]
Pair = Literal["quantized", "pte", "lowering"]
# The reference, and what is judged against it.
_PAIRS: dict[Pair, tuple[Form, Form]] = {
    "quantized": ("float", "quantized"),
    "pte": ("float", "pte"),
    "lowering": ("quantized", "pte"),
}


class Row(TypedDict):
    sums: dict[Pair, dict[str, Sums]]
    scores: dict[Form, Score]


def measure(
    outputs: Mapping[Form, list[Outputs]],
    slices: dict[str, Slice],
    label: Any,
    metric: Callable[..., Any] | None,
) -> Row:
    """`outputs` has an entry for each call. The label belongs to the last."""
    joined = {form: _by_name(calls, slices) for form, calls in outputs.items()}
    return Row(
        sums={
            pair: {
                name: closeness.compare(wanted, joined[actual][name])
                for name, wanted in joined[reference].items()
            }
            for pair, (reference, actual) in _PAIRS.items()
            if reference in joined and actual in joined
        },
        scores={form: metrics.score(calls[-1], label, metric) for form, calls in outputs.items()},
    )


def _by_name(calls: list[Outputs], slices: dict[str, Slice]) -> Outputs:
    """Each output with the calls along a new first axis."""
    grouped: dict[str, list[torch.Tensor]] = {}
    for outputs in (*calls[:-1], closeness.with_slices(calls[-1], slices)):
        for name, tensor in outputs.items():
            grouped.setdefault(name, []).append(tensor)
    return {name: torch.stack(tensors) for name, tensors in grouped.items()}


def scores(rows: Sequence[Row], form: Form) -> Scores:
    scored = [row["scores"][form] for row in rows if row["scores"][form]]
    return Scores(samples=len(rows), scored_samples=len(scored), metrics=metrics.total(scored))


def why_no_metric(rows: Sequence[Row]) -> str | None:
    return next((it for row in rows for it in row["scores"]["float"].get("stray", [])), None)


def comparison(rows: Sequence[Row], pair: Pair) -> Comparison | None:
    if not (rows := [row for row in rows if pair in row["sums"]]):
        return None
    reference, actual = _PAIRS[pair]
    by_output: dict[str, list[Sums]] = {}
    for row in rows:
        for name, sums in row["sums"][pair].items():
            by_output.setdefault(name, []).append(sums)
    outputs = {name: closeness.summarize(sums) for name, sums in by_output.items()}
    return {
        **scores(rows, actual),
        "reference_metrics": scores(rows, reference)["metrics"],
        "sqnr_db": min(output["sqnr_db"] for output in outputs.values()),
        "outputs": outputs,
    }


def worst_first(rows: Sequence[Row]) -> list[tuple[int, float]]:
    """Each sample's position and SQNR: the file's, or without one the quantized graph's."""
    pair: Pair = "pte" if "pte" in rows[0]["sums"] else "quantized"
    figures = [
        (position, min(closeness.sqnr_db([sums]) for sums in row["sums"][pair].values()))
        for position, row in enumerate(rows)
        if pair in row["sums"]
    ]
    return sorted(figures, key=lambda entry: entry[1])
