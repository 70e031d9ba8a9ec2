"""report.html: a manifest as tables of plain text, which the template escapes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolchain.backends import sdks
from toolchain.record import tables
from toolchain.record.manifest import Artifact, Manifest, Status
from toolchain.record.tables import Cell, Table, as_map, as_maps, table

REPORT_FILE = "report.html"

_MOST_UNFOLDED = 3  # with more targets, those that passed start folded
_JPEG = re.compile(r"/9j/[A-Za-z0-9+/]*={0,2}")
_COMPARISONS = {
    "float": "Float model",
    "quantized": "Quantized graph against float",
    "pte": ".pte against float",
    "lowering": ".pte against quantized graph",
}
_LOST_IN = {
    "quantization": "Accuracy was lost in quantization: the graph fails before it is lowered.",
    "lowering": "Accuracy was lost in lowering: the graph that was lowered passes; the .pte fails.",
}


def render_report(manifest: Manifest) -> str:
    import jinja2  # slow to import, and most commands render nothing

    here, artifacts = Path(__file__).parent, manifest.artifacts
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, optimized=False
    )
    page = environment.from_string((here / "report.html.jinja").read_text("utf-8")).render(
        css=(here / "report.css").read_text("utf-8"),
        name=manifest.name,
        verdict="passed" if manifest.passed else "failed",
        notes=list(_verdict_notes(manifest)),
        summary=table(
            "", "Target|Result|Precision|>Size|>Partitions|>Worst SQNR", map(_summary, artifacts)
        ),
        targets=[_target(it, len(artifacts) <= _MOST_UNFOLDED) for it in artifacts],
        inputs=table("Built from", "Input|Version|SHA-256", _inputs(manifest)),
    )
    # A file name that is not UTF-8 arrives with lone surrogates.
    return page.encode(errors="backslashreplace").decode()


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


def _summary(artifact: Artifact) -> list[object]:
    evaluation = as_map(artifact.evaluation)
    sqnr = Cell("not run")
    if figures := as_map(evaluation.get("pte")):
        sqnr = Cell(
            tables.decibels(artifact.sqnr_db),
            below=tables.counted(figures.get("samples"), "sample"),
        )
    return [
        Cell(artifact.label, "name", artifact.file),
        _status(artifact.status),
        Cell(artifact.precision, below=artifact.backend + ", auto" * bool(artifact.rungs)),
        tables.size(artifact.bytes),
        artifact.partitions,
        sqnr,
    ]


def _target(artifact: Artifact, is_unfolded: bool) -> dict[str, object]:
    evaluation = as_map(artifact.evaluation)
    judged = ".pte" if evaluation.get("pte") else "quantized graph"
    return {
        "label": artifact.label,
        "status": _status(artifact.status),
        "about": f"{artifact.backend} {artifact.precision}",
        "is_open": is_unfolded or artifact.status != "passed",
        "problems": [*filter(None, [_LOST_IN.get(artifact.lost_in or "")]), *artifact.problems],
        "tables": [it for it in _tables(artifact, evaluation) if it.rows or it.note],
        "samples_note": f"The {judged} against float, on each sample alone.",
        "samples": [_sample(it) for it in as_maps(evaluation.get("worst_samples"))],
    }


def _tables(artifact: Artifact, evaluation: dict[str, Any]) -> Iterator[Table]:
    gates = [
        [
            Cell(it.gate, "code floor", "floor") if it.is_floor else Cell(it.gate, "code"),
            _status("passed" if it.passed else "gate-failed"),
            it.detail,
        ]
        for it in artifact.gates
    ]
    has_floor = any(it.is_floor for it in artifact.gates)
    note = "A floor applies where the recipe sets no such gate." * has_floor
    yield table("Gates", "Gate|Result|Found", gates, note)

    columns = "Compared|Output|>SQNR|>Cosine|>NaN|>Inf|>Samples"
    yield table("Accuracy", columns, _outputs(evaluation), _accuracy_note(evaluation))
    columns = "Compared|Metric|>Value|>Reference|>Samples"
    yield table("Metrics", columns, _metrics(evaluation))

    rungs = [
        [
            it.precision,
            _status(it.status),
            tables.size(it.bytes),
            tables.decibels(it.sqnr_db),
            "\n".join(it.problems),
        ]
        for it in artifact.rungs
    ]
    count = as_map(evaluation.get("pte")).get("samples")
    note = f"Cheapest first; SQNR on {tables.counted(count, 'sample')}." if rungs and count else ""
    yield table(
        "Precisions that auto tried", "Precision|Result|>Size|>Worst SQNR|Problems", rungs, note
    )
    repairs = [[it.get("repair"), *_place(it), it.get("detail")] for it in artifact.repairs]
    yield table("Repairs", "Repair|Module|Node|Fault", repairs)
    yield table("Size and partitions", "Part|>Size|>Bytes", _parts(artifact))

    left = [
        [Cell(it.get("op"), "code"), _module(it), it.get("reason"), it.get("count")]
        for it in artifact.cpu_ops
    ]
    note = "None." if artifact.pte and not left else ""
    yield table("Ops left on the CPU", "Op|Module|Reason|>Count", left, note)
    unused = ([Cell(name, "code")] for name in artifact.unused_weights)
    yield table("Weights that the model does not use", "Key", unused)

    layers = [
        [*_place(it), Cell(it.get("op"), "code"), tables.decibels(it.get("sqnr_db"))]
        for it in as_maps(evaluation.get("layers"))
    ]
    note = "Each quantized op alone, fed with float values, on the one worst sample." * bool(layers)
    yield table("Worst layers", "Module|Node|Op|>SQNR", layers, note)


def _accuracy_note(evaluation: dict[str, Any]) -> str:
    if not evaluation:
        return "Not run: this file was not evaluated."
    notes = []
    if not evaluation.get("pte"):
        notes.append(f"The .pte was not run: {evaluation.get('not_run')}")
    if not evaluation.get("quantized"):
        notes.append("This precision has no quantized graph.")
    return "\n".join(notes)


def _outputs(evaluation: dict[str, Any]) -> Iterator[list[object]]:
    for key, title in _COMPARISONS.items():
        figures = as_map(evaluation.get(key))
        for name, output in as_map(figures.get("outputs")).items():
            it = as_map(output)
            yield [
                title,
                Cell(name, "code"),
                tables.decibels(it.get("sqnr_db")),
                tables.figure(it.get("cosine"), ".6f"),
                *(Cell(it.get(kind), "alarm" if it.get(kind) else "") for kind in ("nan", "inf")),
                figures.get("samples"),
            ]


def _metrics(evaluation: dict[str, Any]) -> Iterator[list[object]]:
    for key, title in _COMPARISONS.items():
        figures = as_map(evaluation.get(key))
        for name, value in as_map(figures.get("metrics")).items():
            reference = as_map(figures.get("reference_metrics")).get(name)
            shown = (tables.figure(it, ".4g") for it in (value, reference))
            yield [title, Cell(name, "code"), *shown, figures.get("scored_samples")]


def _parts(artifact: Artifact) -> Iterator[list[object]]:
    facts = as_map(artifact.pte)
    delegates = [
        it for each in as_maps(facts.get("methods")) for it in as_maps(each.get("delegates"))
    ]
    parts: list[tuple[Cell, object]] = [
        (
            Cell("Whole file", below=artifact.sha256 and f"sha256 {artifact.sha256}"),
            artifact.bytes,
        ),
        *(
            (Cell(f"Partition {number}: {it.get('backend')}"), it.get("bytes"))
            for number, it in enumerate(delegates, 1)
        ),
        (Cell("Weights outside the partitions"), facts.get("named_data_bytes")),
    ]
    return ([part, tables.size(size), tables.figure(size, ",.0f")] for part, size in parts if size)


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


def _sample(sample: dict[str, Any]) -> tuple[object, str, str | None]:
    picture = sample.get("picture")
    is_jpeg = isinstance(picture, str) and _JPEG.fullmatch(picture)
    return sample.get("id"), tables.decibels(sample.get("sqnr_db")), picture if is_jpeg else None


def _status(status: Status) -> Cell:
    return Cell(status.removeprefix("gate-"), "pill good" if status == "passed" else "pill bad")


def _module(row: dict[str, Any]) -> Cell:
    return Cell(row.get("module") or "(the model)", "code")


def _place(row: dict[str, Any]) -> list[Cell]:
    return [_module(row), Cell(row.get("node"), "code")]
