"""Deciding whether a file may ship, and which step is at fault when it may not."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Literal

from toolchain.backends import BACKENDS
from toolchain.pipeline import floors
from toolchain.protocol.results import Accuracy, Comparison, CpuOp, Scores
from toolchain.recipe.targets import Gates, allowed_growth
from toolchain.recipe.units import format_size
from toolchain.record.manifest import Artifact, GateResult, Manifest

FLOOR_PARTITIONS = 1
FLOOR_METRIC_SHARE = 0.5  # of the float model's top-1 or mIoU
FLOOR_METRIC_SAMPLES = 20  # fewer say too little
FLOOR_METRIC_AT_LEAST = 30.0  # a float model below this is guessing itself
FLOAT_IS_NAN = "float_model"
_NO_METRIC = "there is no metric: give labels that fit the model, or set `data.metric`"
_MOST_OPS_NAMED = 6


def judge(artifact: Artifact, gates: Gates, baseline: Manifest | None) -> list[GateResult]:
    return [
        *judge_accuracy(artifact, gates),
        *_size(artifact, gates, baseline),
        *_delegation(artifact, gates),
        *_spill(artifact, gates),
    ]


def judge_accuracy(artifact: Artifact, gates: Gates) -> list[GateResult]:
    if not (accuracy := artifact.evaluation) or not (file := accuracy["pte"]):
        return []
    if nan := _nan_in_float(accuracy, gates):
        return [nan]
    results = _accuracy(file, gates, _least_as_float(artifact))
    if accuracy["float"]["samples"] > file["samples"]:
        # The graph has seen more samples than the file, and the file is no better than it.
        failed = {it.gate for it in results if not it.passed}
        results += [it for it in _before_lowering(accuracy, gates) if it.gate not in failed]
    return results


def blame(artifact: Artifact, gates: Gates) -> Literal["quantization", "lowering"] | None:
    """Quantization, if the graph that was lowered already fails where the file does."""
    if not (accuracy := artifact.evaluation) or not (file := accuracy["pte"]):
        return None
    if _nan_in_float(accuracy, gates):
        return None
    failed = _lost(_accuracy(file, gates, _least_as_float(artifact)), accuracy, gates)
    before = _lost(_before_lowering(accuracy, gates), accuracy, gates)
    if not failed:
        return "quantization" if before and accuracy["float"]["samples"] > file["samples"] else None
    is_graph_ruined = (
        "min_sqnr_db" in before and accuracy["quantized"] and _is_ruined(accuracy["quantized"])
    )
    return "quantization" if failed & before or is_graph_ruined else "lowering"


def suspects_an_op(artifact: Artifact) -> bool:
    """Whether more was lost in lowering than a sound backend loses by rounding differently."""
    if artifact.lost_in != "lowering" or not (artifact.evaluation and artifact.evaluation["pte"]):
        return False
    file = artifact.evaluation["pte"]
    losses = map(floors.loss_in_lowering, floors.value_outputs(file).values())
    failed = {it.gate for it in artifact.gates if it.is_floor and not it.passed}
    is_broken = failed - {"min_sqnr_db"} or (
        _is_ruined(file) and not artifact.evaluation["quantized"]
    )
    return bool(is_broken) or max(losses, default=0) > floors.SOUND_LOSS_IN_LOWERING_DB


def waives_floors(gates: Gates) -> bool:
    return gates.min_sqnr_db is not None and gates.min_sqnr_db < floors.LEAST_SQNR_DB


def _least_as_float(artifact: Artifact) -> float | None:
    return BACKENDS[artifact.backend].precision(artifact.precision).least_sqnr_db


def _is_ruined(figures: Comparison) -> bool:
    return any(
        it["sqnr_db"] < floors.LEAST_SQNR_DB for it in floors.value_outputs(figures).values()
    )


def _lost(results: list[GateResult], accuracy: Accuracy, gates: Gates) -> set[str]:
    """The failed gates that the float model would pass."""
    failed = {it.gate for it in results if not it.passed and it.detail != _NO_METRIC}
    return failed - {it.gate for it in _min_metric(accuracy["float"], gates) if not it.passed}


def _nan_in_float(accuracy: Accuracy, gates: Gates) -> GateResult | None:
    figures = accuracy["quantized"] or accuracy["pte"]
    for name, output in figures["outputs"].items() if figures and not waives_floors(gates) else ():
        if output.get("reference_nan"):
            detail = (
                f"the float model itself gives {output['reference_nan']} NaN in output {name}, so "
                "nothing can be proved. Check the weights and the inputs"
            )
            return GateResult(gate=FLOAT_IS_NAN, passed=False, detail=detail, is_floor=True)
    return None


def _before_lowering(accuracy: Accuracy, gates: Gates) -> list[GateResult]:
    graph = accuracy["quantized"]
    results = _accuracy(graph, gates, None) if graph else _min_metric(accuracy["float"], gates)
    subject = "the quantized graph" if graph else "the float model"
    return [
        it.model_copy(update={"detail": f"in {subject}, {it.detail}"})
        for it in results
        if it.detail != _NO_METRIC and it.gate != "floors"
    ]


def _accuracy(figures: Comparison, gates: Gates, least_as_float: float | None) -> list[GateResult]:
    results = [*_sqnr(figures, gates), *_metric_drop(figures, gates), *_min_metric(figures, gates)]
    if gates.max_kl is not None:
        results += floors.divergence(figures, "max_kl", gates.max_kl)
    if waives_floors(gates):
        detail = f"waived, since `min_sqnr_db` is under {floors.LEAST_SQNR_DB:g}"
        return [*results, GateResult(gate="floors", passed=True, detail=detail, is_floor=True)]
    # Noise fails every floor, and one line says so.
    return (
        results
        if _is_ruined(figures)
        else [*results, *floors.output_floors(figures, least_as_float)]
    )


def _sqnr(figures: Comparison, gates: Gates) -> Iterator[GateResult]:
    if not (outputs := floors.value_outputs(figures)):
        return
    name, worst = min(outputs.items(), key=lambda entry: entry[1]["sqnr_db"])
    least = floors.LEAST_SQNR_DB if gates.min_sqnr_db is None else gates.min_sqnr_db
    found = f"{worst['sqnr_db']:.1f} dB"
    if worst["nan"] or worst["inf"]:
        found = f"{worst['nan']} NaN and {worst['inf']} Inf"
    yield GateResult(
        gate="min_sqnr_db",
        passed=worst["sqnr_db"] >= least,
        detail=f"output {name} has {found} on {figures['samples']} samples; "
        f"the least is {least:g} dB",
        is_floor=gates.min_sqnr_db is None,
    )


def _metric_drop(figures: Comparison, gates: Gates) -> Iterator[GateResult]:
    metric, most = next(iter(figures["metrics"]), None), gates.max_metric_drop
    if metric is None:
        if most is not None:
            yield GateResult(gate="max_metric_drop", passed=False, detail=_NO_METRIC)
        return
    before, after = figures["reference_metrics"][metric], figures["metrics"][metric]
    count = figures["scored_samples"]
    if most is None:
        # One clip has many words.
        has_enough = count >= FLOOR_METRIC_SAMPLES or metric == "word_accuracy"
        is_telling = has_enough and before >= FLOOR_METRIC_AT_LEAST
        if waives_floors(gates) or metric in ("metric", "words_as_float") or not is_telling:
            return
        most = before * (1 - FLOOR_METRIC_SHARE)
    yield GateResult(
        gate="max_metric_drop",
        passed=round(before - after, 6) <= most,
        detail=f"{metric} goes from {before:.4g} to {after:.4g} on {count} samples; "
        f"it may drop by {most:.4g}",
        is_floor=gates.max_metric_drop is None,
    )


def _min_metric(scores: Scores, gates: Gates) -> list[GateResult]:
    if (least := gates.min_metric) is None:
        return []
    for metric, value in scores["metrics"].items():
        count = scores["scored_samples"]
        detail = f"{metric} is {value:.4g} on {count} samples; the least is {least:g}"
        return [GateResult(gate="min_metric", passed=value >= least, detail=detail)]
    return [GateResult(gate="min_metric", passed=False, detail=_NO_METRIC)]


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


def _spill(artifact: Artifact, gates: Gates) -> Iterator[GateResult]:
    if (most := gates.max_spill) is None or not BACKENDS[artifact.backend].counts_traffic:
        return
    if not (worst := artifact.worst_spill):
        detail = "the compiler reported no figure for this file; use a later SDK, or remove this"
        yield GateResult(gate="max_spill", passed=False, detail=detail)
        return
    detail = f"a call of {worst[1]} spills {worst[0]:,} bytes; the most is {most:,}"
    yield GateResult(gate="max_spill", passed=worst[0] <= most, detail=detail)


def _named(op: CpuOp) -> str:
    return f"{op['op']} in {op['module'] or 'the model'} ({op['reason']})"


def _what_splits(artifact: Artifact) -> str:
    between = [op for op in artifact.cpu_ops if op.get("splits")]
    # Conversions to and from float only accompany the op that is the cause.
    causes = [op for op in between if not op["op"].startswith("quantized_decomposed.")] or between
    if not causes:
        return ". No op on the CPU lies between them: the backend itself keeps them apart"
    more = len(causes) - _MOST_OPS_NAMED
    named = "; ".join(map(_named, causes[:_MOST_OPS_NAMED]))
    return f". The graph is split by {named}" + (f"; and {more} more" if more > 0 else "")


def _partitions(artifact: Artifact) -> list[tuple[int, str]]:
    """Of each method that has layers, in order, with the words that name it."""
    in_file = artifact.pte["methods"] if artifact.pte and len(artifact.methods) > 1 else []
    weighted = {method["name"] for method in artifact.methods if method["has_layers"]}
    counts = [(len(it["delegates"]), it["name"]) for it in in_file]
    counted = [(count, f" in {name}") for count, name in counts if count or name in weighted]
    return sorted(counted) or [(artifact.partitions or 0, "")]


def _delegation(artifact: Artifact, gates: Gates) -> Iterator[GateResult]:
    count, where = _partitions(artifact)[0]
    least = FLOOR_PARTITIONS if gates.min_partitions is None else gates.min_partitions
    yield GateResult(
        gate="min_partitions",
        passed=count >= least,
        detail=f"{count or 'nothing was'} delegated{where}; the least is {least}",
        is_floor=gates.min_partitions is None,
    )
    if gates.max_partitions is not None:
        count, where = _partitions(artifact)[-1]
        detail = f"{count} delegated{where}; the most is {gates.max_partitions}"
        if count > max(1, gates.max_partitions):
            detail += _what_splits(artifact)
        yield GateResult(gate="max_partitions", passed=count <= gates.max_partitions, detail=detail)
    if gates.allow_cpu_ops is not None and gates.allow_cpu_ops is not True:
        allowed = gates.allow_cpu_ops or []
        stray = [
            _named(op)
            for op in artifact.cpu_ops
            if not any(fnmatchcase(f".{op['op']}.", f"*.{name}.*") for name in allowed)
        ]
        detail = f"on the CPU: {'; '.join(stray)}" if stray else "no other op is left on the CPU"
        yield GateResult(gate="allow_cpu_ops", passed=not stray, detail=detail)
