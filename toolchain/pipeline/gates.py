"""Deciding whether a file may ship, and which step is at fault when it may not."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Literal

from toolchain.protocol.results import Comparison
from toolchain.recipe.targets import Gates, allowed_growth
from toolchain.recipe.units import format_size
from toolchain.record.manifest import Artifact, GateResult, Manifest

# The floor: what "plainly broken" means for a recipe that sets no gate of that kind.
FLOOR_SQNR_DB = 6.0
FLOOR_PARTITIONS = 1
FLOOR_METRIC_SHARE = 0.5  # of the float model's top-1 or mIoU
FLOOR_METRIC_SAMPLES = 20  # fewer say too little
FLOOR_METRIC_AT_LEAST = 30.0  # a float model below this is guessing itself


def judge(artifact: Artifact, gates: Gates, baseline: Manifest | None) -> list[GateResult]:
    results = [*_size(artifact, gates, baseline), *_delegation(artifact, gates)]
    if not artifact.evaluation:
        return results
    if figures := artifact.evaluation["pte"]:
        return [*_accuracy(figures, gates), *results]
    detail = f"the file could not be run on this host: {artifact.evaluation['not_run']}"
    unproven = [
        GateResult(gate=key, passed=False, detail=detail, is_floor=not gates.accuracy_keys)
        for key in gates.accuracy_keys or ["min_sqnr_db"]
    ]
    return [*unproven, *results]


def blame(artifact: Artifact, gates: Gates) -> Literal["quantization", "lowering"] | None:
    """Quantization, if the graph that was lowered already fails where the file does."""
    evaluation = artifact.evaluation
    if not evaluation or not evaluation["pte"]:
        return None
    if not (failed := _failed(evaluation["pte"], gates)):
        return None
    before = _failed(evaluation["quantized"], gates) if evaluation["quantized"] else set()
    return "quantization" if failed & before else "lowering"


def _failed(figures: Comparison, gates: Gates) -> set[str]:
    failed = {result.gate for result in _accuracy(figures, gates) if not result.passed}
    return failed if figures["metrics"] else failed - {"max_metric_drop"}  # nothing was lost


def _accuracy(figures: Comparison, gates: Gates) -> Iterator[GateResult]:
    name, worst = min(figures["outputs"].items(), key=lambda entry: entry[1]["sqnr_db"])
    least = FLOOR_SQNR_DB if gates.min_sqnr_db is None else gates.min_sqnr_db
    is_finite = not any(it["nan"] or it["inf"] for it in figures["outputs"].values())
    found = (
        f"{worst['sqnr_db']:.1f} dB" if is_finite else f"{worst['nan']} NaN and {worst['inf']} Inf"
    )
    yield GateResult(
        gate="min_sqnr_db",
        passed=worst["sqnr_db"] >= least,
        detail=f"output {name} has {found} on {figures['samples']} samples; "
        f"the least is {least:g} dB",
        is_floor=gates.min_sqnr_db is None,
    )
    metric, most = next(iter(figures["metrics"]), None), gates.max_metric_drop
    if metric is None:
        if most is not None:
            detail = "there is no metric: give labels that fit the model, or set `data.metric`"
            yield GateResult(gate="max_metric_drop", passed=False, detail=detail)
        return
    before, after = figures["reference_metrics"][metric], figures["metrics"][metric]
    count = figures["scored_samples"]
    if most is None:
        is_telling = count >= FLOOR_METRIC_SAMPLES and before >= FLOOR_METRIC_AT_LEAST
        if gates.min_sqnr_db is not None or metric == "metric" or not is_telling:
            return
        most = before * (1 - FLOOR_METRIC_SHARE)
    yield GateResult(
        gate="max_metric_drop",
        passed=round(before - after, 6) <= most,
        detail=f"{metric} goes from {before:.4g} to {after:.4g} on {count} samples; "
        f"it may drop by {most:.4g}",
        is_floor=gates.max_metric_drop is None,
    )


def _size(artifact: Artifact, gates: Gates, baseline: Manifest | None) -> Iterator[GateResult]:
    size = artifact.bytes or 0
    if gates.max_size is not None:
        detail = f"{size:,} bytes; the most is {gates.max_size:,}"
        yield GateResult(gate="max_size", passed=size <= gates.max_size, detail=detail)
    if gates.max_size_growth is None:
        return
    earlier = (
        it.bytes for it in (baseline.artifacts if baseline else []) if it.label == artifact.label
    )
    if before := next(earlier, None):
        passed = size - before <= allowed_growth(gates.max_size_growth, before)
        detail = (
            f"{format_size(size - before)} ({(size - before) / before:+.1%}) against the baseline; "
            f"the most is {gates.max_size_growth}"
        )
    else:
        passed = True
        detail = "not compared: " + (
            "the baseline lacks this target" if baseline else "no baseline"
        )
    yield GateResult(gate="max_size_growth", passed=passed, detail=detail)


def _delegation(artifact: Artifact, gates: Gates) -> Iterator[GateResult]:
    count = artifact.partitions or 0
    least = FLOOR_PARTITIONS if gates.min_partitions is None else gates.min_partitions
    yield GateResult(
        gate="min_partitions",
        passed=count >= least,
        detail=f"{count or 'nothing was'} delegated; the least is {least}",
        is_floor=gates.min_partitions is None,
    )
    if gates.max_partitions is not None:
        detail = f"{count} delegated; the most is {gates.max_partitions}"
        yield GateResult(gate="max_partitions", passed=count <= gates.max_partitions, detail=detail)
    if gates.allow_cpu_ops is not None and gates.allow_cpu_ops is not True:
        allowed = gates.allow_cpu_ops or []
        stray = [
            f"{op['op']} in {op['module'] or 'the model'} ({op['reason']})"
            for op in artifact.cpu_ops
            if not any(fnmatchcase(f".{op['op']}.", f"*.{name}.*") for name in allowed)
        ]
        detail = f"on the CPU: {'; '.join(stray)}" if stray else "no other op is left on the CPU"
        yield GateResult(gate="allow_cpu_ops", passed=not stray, detail=detail)
