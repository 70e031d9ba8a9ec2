"""report.html: a manifest as tables of plain text, which the template escapes."""

import re
from collections.abc import Iterator
from functools import cache
from math import nan
from pathlib import Path
from typing import TYPE_CHECKING

from toolchain.catalog.backends import sdks
from toolchain.catalog.metrics import metric_named
from toolchain.catalog.tasks import DETECTION
from toolchain.output import tables
from toolchain.output.interface import File, file_of, interface_of
from toolchain.output.interface_tables import input_table, method_table
from toolchain.output.manifest import Artifact, Manifest, Status, gated_metric
from toolchain.output.plots import plots_of
from toolchain.output.pte_facts import delegates_of
from toolchain.output.tables import Cell, Table, table
from toolchain.protocol.results import (
    Accuracy,
    Comparison,
    CpuOp,
    Layer,
    Repair,
    WorstSample,
)

if TYPE_CHECKING:
    from jinja2 import Template

REPORT_FILE = "report.html"

_MOST_UNFOLDED = 3  # with more targets, those that passed start folded
_JPEG = re.compile(r"/9j/[A-Za-z0-9+/]*={0,2}")
_LOST_IN = {
    "export": "Accuracy was lost in export: the graph differs from the module before quantization.",
    "quantization": "Accuracy was lost in quantization: the graph fails before it is lowered.",
    "lowering": "Accuracy was lost in lowering: the graph that was lowered passes; the .pte fails.",
}


def render_report(manifest: Manifest) -> str:
    artifacts = manifest.artifacts
    page = _template().render(
        css=Path(__file__).with_suffix(".css").read_text("utf-8"),
        name=manifest.name,
        verdict="passed" if manifest.passed else "failed",
        notes=list(_verdict_notes(manifest)),
        summary=table(
            "",
            "Target|Result|Precision|>Wide share|>Size|>Float weights|>Partitions|>Worst SQNR",
            map(_summary, artifacts),
        ),
        targets=[_target(it, manifest) for it in artifacts],
        interface=input_table(interface_of(manifest)),
        inputs=table("Built from", "Input|Version|SHA-256", _inputs(manifest)),
    )
    # A file name that is not UTF-8 arrives with lone surrogates.
    return page.encode(errors="backslashreplace").decode()


@cache
def _template() -> "Template":
    import jinja2  # slow to import, and most commands render nothing

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, optimized=False
    )
    return environment.from_string(Path(__file__).with_suffix(".html.jinja").read_text("utf-8"))


def _verdict_notes(manifest: Manifest) -> Iterator[str]:
    passed = sum(it.status == "passed" for it in manifest.artifacts)
    shipped = "" if manifest.passed else " Nothing was shipped."
    yield f"{passed} of {tables.counted(len(manifest.artifacts), 'file')} passed.{shipped}"
    built = {it.label for it in manifest.artifacts}
    if others := [label for label in manifest.all_targets if label not in built]:
        yield f"Not part of this build: {', '.join(others)}."
    if manifest.evaluation.waived:
        yield "The recipe waives evaluation (evaluation: 0), so accuracy was not measured."
    if stand_ins := len(manifest.evaluation.floor_samples):
        samples = tables.counted(stand_ins, "calibration sample")
        yield (
            f"No samples were left for evaluation, so {samples} stood in, for the floor only. The "
            "figures may flatter the files."
        )


def _of_the_file(artifact: Artifact) -> Comparison | None:
    return artifact.evaluation["pte"] if artifact.evaluation else None


def _summary(artifact: Artifact) -> list[object]:
    sqnr = Cell("not run")
    if figures := _of_the_file(artifact):
        samples = tables.counted(figures["samples"], "sample")
        sqnr = Cell(tables.decibels(artifact.sqnr_db), below=samples)
    backend = f"{artifact.backend}, auto" if artifact.rungs else artifact.backend
    return [
        Cell(artifact.label, "name", artifact.file),
        _status(artifact.status),
        Cell(artifact.precision, below=backend),
        tables.figure(artifact.wide_share, ".3g", "%"),
        tables.size(artifact.bytes),
        tables.figure(artifact.float_weights, ".0%"),
        artifact.partitions,
        sqnr,
    ]


def _target(artifact: Artifact, manifest: Manifest) -> dict[str, object]:
    judged = ".pte" if _of_the_file(artifact) else "quantized graph"
    worst = artifact.evaluation["worst_samples"] if artifact.evaluation else []
    has_boxes = manifest.task == DETECTION and any(it["picture"] for it in worst)
    boxes = f" Float's boxes are thick and blue, and the {judged}'s thin and orange." * has_boxes
    return {
        "label": artifact.label,
        "status": _status(artifact.status),
        "about": f"{artifact.backend} {artifact.precision}",
        "is_open": len(manifest.artifacts) <= _MOST_UNFOLDED or artifact.status != "passed",
        "problems": [*filter(None, [_LOST_IN.get(artifact.lost_in or "")]), *artifact.problems],
        "advice": artifact.advice,
        "gates": _gates(artifact),
        "plots": list(plots_of(artifact)),
        "tables": [
            it for it in _tables(artifact, file_of(artifact, manifest)) if it.rows or it.note
        ],
        "samples_note": f"The {judged} against float, on each sample alone.{boxes}",
        "samples": [_sample(it) for it in worst],
    }


def _tables(artifact: Artifact, file: File) -> Iterator[Table]:
    accuracy = artifact.evaluation
    if artifact.pte:
        yield method_table(
            file, {it["name"]: len(it["delegates"]) for it in artifact.pte["methods"]}
        )
    if accuracy:
        columns = "Compared|Output|>SQNR|>Median|>Worst|>Varying|>Cosine|>Other decisions"
        columns += "|>NaN|>Inf|>Samples"
        yield table("Accuracy", columns, _outputs(accuracy), _accuracy_note(artifact, accuracy))
        yield table("Metrics", "Compared|Metric|>Value|>Reference|>Samples", _metrics(accuracy))
        gated = any(it.gate == "max_regret" for it in artifact.gates)
        columns = "Compared|Figure|>Value|>95% interval"
        yield table("Intervals", columns, _intervals(accuracy, shows_regret=gated))
        yield table(
            "Next tokens", "Compared|Output|>KL|>Top-1 agreement|>Tokens", _tokens(accuracy)
        )
        texts = ([it["id"], it["float"], it["pte"]] for it in accuracy.get("texts", []))
        yield table("Text", "Sample|Float|.pte", texts)
    else:
        yield table("Accuracy", "", [], "Not run: this file was not evaluated.")
    yield _rungs(artifact)
    yield _trials(artifact)
    repairs = [[it["repair"], *_place(it), it["detail"]] for it in artifact.repairs]
    yield table("Repairs", "Repair|Module|Node|Fault", repairs)
    yield table("Size and partitions", "Part|>Size|>Bytes", _parts(artifact))
    if artifact.cache_bytes and artifact.bytes:
        yield _memory(artifact.bytes, artifact.cache_bytes)
    traffic = [
        [Cell(name, "code"), tables.size(it["read_bytes"]), tables.size(it["spilled_bytes"])]
        for name, it in artifact.traffic.items()
    ]
    note = "For one call, by the compiler's count." if traffic else ""
    yield table("Traffic to main memory", "Method|>Read|>Spilled", traffic, note)

    left = [
        [Cell(it["op"], "code"), _module(it), it["reason"], it["count"]] for it in artifact.cpu_ops
    ]
    note = "None." if artifact.pte and not left else ""
    yield table("Ops left on the CPU", "Op|Module|Reason|>Count", left, note)
    unused = ([Cell(name, "code")] for name in artifact.unused_weights)
    yield table("Weights that the model does not use", "Key", unused)

    if accuracy and accuracy["layers"]:
        layers = [
            [*_place(it), Cell(it["op"], "code"), tables.decibels(it["sqnr_db"])]
            for it in accuracy["layers"]
        ]
        note = "Each quantized op alone, fed with float values, on the one worst sample."
        yield table("Worst layers", "Module|Node|Op|>SQNR", layers, note)


def _gates(artifact: Artifact) -> Table:
    rows = [
        [
            Cell(it.gate, "code floor", "floor" if it.is_floor else "budget" * it.is_budget),
            _status("passed" if it.passed else "gate-failed"),
            it.detail,
        ]
        for it in artifact.gates
    ]
    notes = {
        "A floor applies without the recipe asking for it.": any(
            it.is_floor for it in artifact.gates
        ),
        "A budget applies unless it sets an accuracy gate.": any(
            it.is_budget for it in artifact.gates
        ),
    }
    note = " ".join(text for text, applies in notes.items() if applies)
    return table("Gates", "Gate|Result|Found", rows, note)


def _rungs(artifact: Artifact) -> Table:
    rows = [
        [
            it.precision,
            _status(it.status),
            tables.size(it.bytes),
            tables.decibels(it.sqnr_db),
            "\n".join(it.problems),
        ]
        for it in artifact.rungs
    ]
    note = ""
    if rows and (figures := _of_the_file(artifact)):
        note = f"Cheapest first; SQNR on {tables.counted(figures['samples'], 'sample')}."
    columns = "Precision|Result|>Size|>Worst SQNR|Problems"
    return table("Precisions that auto tried", columns, rows, note)


def _trials(artifact: Artifact) -> Table:
    trials = artifact.search["trials"] if artifact.search else []
    rows = [
        [
            it["step"],
            tables.figure(it["share"], ".3g"),
            tables.figure(it["cost"], ".2f"),
            tables.figure(it["wide_share"], ".3g", "%"),
            "kept" if it["is_kept"] else "dropped",
        ]
        for it in trials
    ]
    return table(
        "Plans that were tried", "Step|>Loss|>Cost|>Wide share|Result", rows if rows[1:] else []
    )


def _accuracy_note(artifact: Artifact, accuracy: Accuracy) -> str:
    notes = []
    if twin := artifact.judged_twin:
        notes.append(
            f"The shipped file was not run. These are the figures of its twin {twin[:12]}."
        )
    if (driven := accuracy.get("driven_db")) is not None:
        notes.append(f"Running freely on the .pte, the driver's result has {driven:.1f} dB.")
    if not accuracy["pte"]:
        notes.append(f"The .pte was not run: {accuracy['not_run']}")
    if not accuracy["quantized"]:
        notes.append("This precision has no quantized graph.")
    return "\n".join(notes)


def _comparisons(accuracy: Accuracy) -> list[tuple[str, Comparison]]:
    titled = {
        "Quantized graph against float": accuracy["quantized"],
        ".pte against float": accuracy["pte"],
        ".pte against quantized graph": accuracy["lowering"],
        ".pte against float, on hard samples": accuracy.get("picked"),
    }
    return [(title, figures) for title, figures in titled.items() if figures]


def _outputs(accuracy: Accuracy) -> Iterator[list[object]]:
    for title, figures in _comparisons(accuracy):
        for name, it in figures["outputs"].items():
            yield [
                title,
                Cell(name, "code"),
                tables.decibels(it["sqnr_db"]),
                *map(
                    tables.decibels, (it.get("median_db"), it.get("worst_db"), it.get("varying_db"))
                ),
                tables.figure(it["cosine"], ".6f"),
                f"{it.get('other_decisions')} of {it['decisions']}"
                if it.get("decisions")
                else None,
                *(Cell(count, "alarm" if count else "") for count in (it["nan"], it["inf"])),
                figures["samples"],
            ]


def _tokens(accuracy: Accuracy) -> Iterator[list[object]]:
    for title, figures in _comparisons(accuracy):
        for name, it in figures["outputs"].items():
            if "kl" in it:
                kl, same = (tables.figure(each, ".4g") for each in (it["kl"], it["top1_agreement"]))
                yield [title, Cell(name, "code"), kl, same, it.get("tokens")]


def _metrics(accuracy: Accuracy) -> Iterator[list[object]]:
    for title, scores, references in [
        ("Float model", accuracy["float"], dict[str, float]()),
        *((title, it, it["reference_metrics"]) for title, it in _comparisons(accuracy)),
    ]:
        for name, value in scores["metrics"].items():
            figures, unit = (value, references.get(name)), metric_named(name).unit
            shown = (tables.figure(it, ".4g") + (unit if it is not None else "") for it in figures)
            yield [title, Cell(name, "code"), *shown, scores["scored_samples"]]


def _intervals(accuracy: Accuracy, *, shows_regret: bool) -> Iterator[list[object]]:
    def row(title: str, name: str, value: float, interval: list[float]) -> list[object]:
        ends = " to ".join(tables.figure(it, ".3g") for it in interval)
        return [title, name, tables.figure(value, ".4g"), ends]

    # Picked samples are no fair draw, so they have no interval.
    fair = [(title, it) for title, it in _comparisons(accuracy) if it is not accuracy.get("picked")]
    for title, scores in [("Float model", accuracy["float"]), *fair]:
        for name, interval in scores.get("intervals", {}).items():
            yield row(title, name, scores["metrics"].get(name, nan), interval)
    for title, it in fair:
        metric = metric_named(name := gated_metric(it) or "")
        if drop := it.get("drop_interval"):
            lost = metric.drop(it["reference_metrics"].get(name, nan), it["metrics"].get(name, nan))
            yield row(title, f"drop in {name}", lost, drop)
        if (spread := it.get("regret_interval")) and (shows_regret or metric.is_of_classes):
            yield row(title, "regret", it.get("regret", nan), spread)
        if spread := it.get("agreement_interval"):
            yield row(title, "agreement", it.get("agreement", nan), spread)


def _parts(artifact: Artifact) -> Iterator[list[object]]:
    whole = Cell("Whole file", below=artifact.sha256 and f"sha256 {artifact.sha256}")
    parts = [(whole, artifact.bytes)]
    if facts := artifact.pte:
        for number, it in enumerate(delegates_of(facts), 1):
            parts.append((Cell(f"Partition {number}: {it['backend']}"), it["bytes"]))
        parts.append((Cell("Weights outside the partitions"), facts["named_data_bytes"]))
    return ([part, tables.size(size), tables.figure(size, ",.0f")] for part, size in parts if size)


def _memory(weights: int, cache: int) -> Table:
    parts = {"Weights": weights, "KV cache": cache, "Together": weights + cache}
    note = "With every method loaded and the context full. The values within a call come on top."
    rows = ([name, tables.size(size)] for name, size in parts.items())
    return table("Memory on the phone", "Part|>Size", rows, note)


def _inputs(manifest: Manifest) -> Iterator[list[object]]:
    worker = Cell(manifest.builder.get("worker_sha256"), "hash")
    yield ["ptebuild", manifest.builder.get("version"), worker]
    tools = {name: it for name, it in manifest.toolchain.items() if it and name not in sdks()}
    environment = Cell(tools.pop("environment", None), "hash")
    yield ["environment", ", ".join(f"{name} {it}" for name, it in tools.items()), environment]
    for role, it in manifest.sources.items():
        yield [role, it.get("version"), Cell(it.get("sha256"), "hash")]
    drawn = manifest.calibration
    about = f"{tables.counted(len(drawn.samples), 'sample')}, seed {manifest.seed}"
    yield ["calibration", about, Cell(drawn.inputs_sha256, "hash")]


def _sample(sample: WorstSample) -> tuple[str, str, str | None]:
    picture = sample["picture"] if _JPEG.fullmatch(sample["picture"] or "") else None
    return sample["id"], tables.decibels(sample["sqnr_db"]), picture


def _status(status: Status) -> Cell:
    return Cell(status.removeprefix("gate-"), "pill good" if status == "passed" else "pill bad")


def _module(row: Repair | Layer | CpuOp) -> Cell:
    return Cell(row["module"] or "(the model)", "code")


def _place(row: Repair | Layer) -> list[Cell]:
    return [_module(row), Cell(row["node"], "code")]
