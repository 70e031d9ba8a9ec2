"""Deciding whether a file may ship, and which step is at fault when it may not."""

import math
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from toolchain.catalog.backends import BACKENDS
from toolchain.catalog.budgets import BUDGETS, LEAST_SQNR_DB
from toolchain.judge import floors
from toolchain.judge.budgets import budget_gates, budgets_for_many_samples
from toolchain.judge.metric_gates import metric_gates, min_metric
from toolchain.output.manifest import Artifact, GateResult, LostIn, Manifest
from toolchain.protocol.results import FAITHFUL_DB, Accuracy, Comparison, CpuOp
from toolchain.recipe.targets import Gates, allowed_growth
from toolchain.recipe.units import format_size

FLOOR_PARTITIONS = 1
FLOAT_IS_NAN = "float_model"
LIKE_ITS_GRAPH_DB = 3.0
_MOST_OPS_NAMED = 6
_BUDGET = "budget"  # its gates have the names of floors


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
    results = _of_the_file(artifact, accuracy, file, gates)
    if accuracy["float"]["samples"] > file["samples"]:
        # The graph has seen more samples than the file, and the file is no better than it.
        failed = {it.gate for it in results if not it.passed}
        before = _before_lowering(accuracy, gates)
        results += [it for it in before if it.gate not in failed and not (failed and it.is_budget)]
    return [*results, *_export(accuracy, gates)]


def _of_the_file(
    artifact: Artifact, accuracy: Accuracy, file: Comparison, gates: Gates
) -> list[GateResult]:
    least_as_float = BACKENDS[artifact.backend].precision(artifact.precision).least_sqnr_db
    results = _accuracy(file, gates, least_as_float, metrics=not graph_stands_in(accuracy))
    if (picked := accuracy.get("picked")) and not gates.waives_floors and not _is_ruined(file):
        subject = f"on {picked['samples']} samples that were picked as hard"
        results += _said_of(subject, floors.near_graph_and_float(picked, least_as_float))
    return results


def _export(accuracy: Accuracy, gates: Gates) -> Iterator[GateResult]:
    if (figure := accuracy.get("export_db", FAITHFUL_DB)) < FAITHFUL_DB and not gates.waives_floors:
        detail = f"the exported graph has {figure:.1f} dB; the least is {FAITHFUL_DB:g} dB"
        yield GateResult(gate="same_as_module", passed=False, detail=detail, is_floor=True)


def _gains_on_the_graph(file: Comparison) -> list[float]:
    outputs = (it for it in floors.value_outputs(file).values() if "graph_db" in it)
    capped = (
        [min(it[key], floors.CLOSE_ENOUGH_DB) for key in ("sqnr_db", "graph_db")] for it in outputs
    )
    return [own - graph for own, graph in capped]


def falls_short_of_its_graph(artifact: Artifact) -> bool:
    file = artifact.evaluation and artifact.evaluation["pte"]
    return bool(file and min(_gains_on_the_graph(file), default=0) < -LIKE_ITS_GRAPH_DB)


def graph_stands_in(accuracy: Accuracy) -> bool:
    """For a file that ran on a few samples, and was as good there as its quantized graph."""
    graph, file = accuracy["quantized"], accuracy["pte"]
    if not (graph and file and graph["samples"] > file["samples"]):
        return False
    return min(_gains_on_the_graph(file), default=0) >= -LIKE_ITS_GRAPH_DB


def needs_every_sample(artifact: Artifact, gates: Gates) -> bool:
    """Whether the verdict rests on samples that only a graph has seen, which is unlike the file."""
    if not (accuracy := artifact.evaluation) or not (file := accuracy["pte"]):
        return False
    own = _accuracy(file, gates, None, metrics=False)
    if accuracy["float"]["samples"] == file["samples"] or not all(it.passed for it in own):
        return False
    if not graph_stands_in(accuracy):
        if not gates.accuracy_keys:
            return bool(budgets_for_many_samples(file))
        is_stated = gates.max_regret is not None or gates.min_agreement is not None
        return is_stated or (gates.judges_a_metric and bool(file["gated"]))
    is_better = max(_gains_on_the_graph(file), default=0) > LIKE_ITS_GRAPH_DB
    if is_better and artifact.lost_in == "quantization":
        return True
    limits = gates.model_dump(include={"max_regret", "min_agreement"}, exclude_none=True)
    if not gates.accuracy_keys:
        limits = {it: BUDGETS[it] for it in budgets_for_many_samples(file)}
    graph = accuracy["quantized"] or file
    losses = [
        (graph.get("regret", 0), limits.get("max_regret", math.inf)),
        (100 - graph.get("agreement", 100), 100 - limits.get("min_agreement", -math.inf)),
    ]
    # Both grow with the power of the noise, so a small loss in lowering can use up the rest.
    growth = 10 ** (-min(_gains_on_the_graph(file), default=0) / 10)
    return any(loss <= limit < loss * growth for loss, limit in losses)


def blame(artifact: Artifact, gates: Gates) -> LostIn | None:
    """Quantization, if the graph that was lowered already fails where the file does."""
    if not (accuracy := artifact.evaluation) or not (file := accuracy["pte"]):
        return None
    if _nan_in_float(accuracy, gates):
        return None
    if any(_export(accuracy, gates)):
        return "export"
    failed = _lost(_of_the_file(artifact, accuracy, file, gates), accuracy, gates)
    before = _lost(_before_lowering(accuracy, gates), accuracy, gates)
    if not failed:
        return "quantization" if before and accuracy["float"]["samples"] > file["samples"] else None
    graph = accuracy["quantized"]
    is_graph_ruined = "min_sqnr_db" in before and graph and _is_ruined(graph)
    # A graph that fails a floor is not held to its budget as well.
    fails_too = failed & before or (before and failed == {_BUDGET})
    return "quantization" if fails_too or is_graph_ruined else "lowering"


def suspects_an_op(artifact: Artifact) -> bool:
    """Whether more was lost in lowering than a sound backend loses by rounding differently."""
    if artifact.lost_in != "lowering" or not (artifact.evaluation and artifact.evaluation["pte"]):
        return False
    file = artifact.evaluation["pte"]
    losses = map(floors.loss_in_lowering, floors.value_outputs(file).values())
    failed = {it.gate for it in artifact.gates if it.is_floor and not it.passed}
    is_broken = failed - {"min_sqnr_db", "max_regret"} or (
        _is_ruined(file) and not artifact.evaluation["quantized"]
    )
    return bool(is_broken) or max(losses, default=0) > floors.SOUND_LOSS_IN_LOWERING_DB


def _is_ruined(figures: Comparison) -> bool:
    return any(it["sqnr_db"] < LEAST_SQNR_DB for it in floors.value_outputs(figures).values())


def _lost(results: list[GateResult], accuracy: Accuracy, gates: Gates) -> set[str]:
    """The failed gates that the float model would pass."""
    failing = (it for it in results if not it.passed and not it.lacks_a_metric)
    failed = {_BUDGET if it.is_budget else it.gate for it in failing}
    return failed - {it.gate for it in min_metric(accuracy["float"], gates) if not it.passed}


def _nan_in_float(accuracy: Accuracy, gates: Gates) -> GateResult | None:
    figures = accuracy["quantized"] or accuracy["pte"]
    for name, output in figures["outputs"].items() if figures and not gates.waives_floors else ():
        if output.get("reference_nan"):
            detail = (
                f"the float model itself gives {output['reference_nan']} NaN in output {name}, so "
                "nothing can be proved. Check the weights and the inputs"
            )
            return GateResult(gate=FLOAT_IS_NAN, passed=False, detail=detail, is_floor=True)
    return None


def _before_lowering(accuracy: Accuracy, gates: Gates) -> list[GateResult]:
    graph = accuracy["quantized"]
    results = _accuracy(graph, gates, None) if graph else min_metric(accuracy["float"], gates)
    if not graph_stands_in(accuracy):  # the file's own verdict says so
        results = [it for it in results if not it.lacks_a_metric]
    subject = "in the quantized graph" if graph else "in the float model"
    return _said_of(subject, (it for it in results if it.gate != "floors"))


def failed_by_the_graph(graph: Comparison, gates: Gates) -> list[GateResult]:
    failed = (it for it in _accuracy(graph, gates, None) if not (it.passed or it.lacks_a_metric))
    return _said_of("in the quantized graph", failed)


def _said_of(subject: str, results: Iterable[GateResult]) -> list[GateResult]:
    return [
        it if it.lacks_a_metric else it.model_copy(update={"detail": f"{subject}, {it.detail}"})
        for it in results
    ]


def _accuracy(
    figures: Comparison, gates: Gates, least_as_float: float | None, *, metrics: bool = True
) -> list[GateResult]:
    results = [*_sqnr(figures, gates), *(metric_gates(figures, gates) if metrics else ())]
    if gates.max_kl is not None:
        results += floors.divergence(figures, "max_kl", gates.max_kl)
    results += _cosine(figures, gates)
    if gates.waives_floors:
        detail = f"waived, since `min_sqnr_db` is under {LEAST_SQNR_DB:g}"
        return [*results, GateResult(gate="floors", passed=True, detail=detail, is_floor=True)]
    if not _is_ruined(figures):  # noise fails every floor, and one line says so
        results += floors.output_floors(figures, least_as_float)
        results += floors.free_running(figures, gates)
    # Regret names no cause, so it adds nothing to another floor that fails. Nor does a budget.
    others = [it for it in results if not (it.is_floor and it.gate == "max_regret")]
    if any(it.is_floor and not it.passed for it in others):
        return others
    if gates.accuracy_keys or not all(it.passed for it in results):
        return results
    budget = {it.gate: it for it in budget_gates(figures, on_all_samples=metrics)}
    return [*budget.values(), *(it for it in results if it.gate not in budget)]


def _cosine(figures: Comparison, gates: Gates) -> Iterator[GateResult]:
    outputs = [it for it in floors.value_outputs(figures).items() if "run" not in it[1]]
    if (least := gates.min_cosine) is not None and outputs:
        name, worst = min(outputs, key=lambda it: it[1]["cosine"])
        detail = (
            f"output {name} has a cosine of {worst['cosine']:.4f} on {figures['samples']} samples; "
            f"the least is {least:g}"
        )
        yield GateResult(gate="min_cosine", passed=worst["cosine"] >= least, detail=detail)


def _sqnr(figures: Comparison, gates: Gates) -> Iterator[GateResult]:
    if not (outputs := floors.value_outputs(figures)):
        return
    name, worst = min(outputs.items(), key=lambda entry: entry[1]["sqnr_db"])
    least = LEAST_SQNR_DB if gates.min_sqnr_db is None else gates.min_sqnr_db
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
