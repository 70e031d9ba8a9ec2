"""report.html: a manifest as tables of plain text, which the template escapes.

A manifest can come from a stranger, so its untyped parts are read through `_map`, `_maps` and
`_number`, which take anything.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from toolchain.recipe.units import format_size
from toolchain.record.manifest import Artifact, Manifest, Status

REPORT_FILE = "report.html"

_MOST_UNFOLDED = 3  # with more targets, those that passed start folded
_NONE = "\N{EM DASH}"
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


class _Cell(NamedTuple):
    text: object
    style: str = ""
    below: object = ""


class _Table(NamedTuple):
    title: str
    columns: list[_Cell]
    rows: list[list[_Cell]]
    note: str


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
        summary=_table(
            "", "Target|Result|Precision|>Size|>Partitions|>Worst SQNR", map(_summary, artifacts)
        ),
        targets=[_target(it, len(artifacts) <= _MOST_UNFOLDED) for it in artifacts],
        inputs=_table("Built from", "Input|Version|SHA-256", _inputs(manifest)),
    )
    # A file name that is not UTF-8 arrives with lone surrogates.
    return page.encode(errors="backslashreplace").decode()


def _verdict_notes(manifest: Manifest) -> Iterator[str]:
    passed = sum(it.status == "passed" for it in manifest.artifacts)
    shipped = "" if manifest.passed else " Nothing was shipped."
    yield f"{passed} of {_count(len(manifest.artifacts), 'file')} passed.{shipped}"
    built = {it.label for it in manifest.artifacts}
    if others := [label for label in manifest.all_targets if label not in built]:
        yield f"Not part of this build: {', '.join(others)}."
    if manifest.evaluation.waived:
        yield "The recipe waives evaluation (evaluation: 0), so accuracy was not measured."
    if stand_ins := len(manifest.evaluation.floor_samples):
        yield (
            f"No samples were left for evaluation, so {_count(stand_ins, 'calibration sample')} "
            "stood in, for the floor only. The figures may flatter the files."
        )


def _summary(artifact: Artifact) -> list[object]:
    evaluation = _map(artifact.evaluation)
    sqnr = _Cell("not run")
    if figures := _map(evaluation.get("pte")):
        sqnr = _Cell(_decibels(artifact.sqnr_db), below=_count(figures.get("samples"), "sample"))
    return [
        _Cell(artifact.label, "name", artifact.file),
        _status(artifact.status),
        _Cell(artifact.precision, below=artifact.backend + ", auto" * bool(artifact.rungs)),
        _size(artifact.bytes),
        artifact.partitions,
        sqnr,
    ]


def _target(artifact: Artifact, is_unfolded: bool) -> dict[str, object]:
    evaluation = _map(artifact.evaluation)
    judged = ".pte" if evaluation.get("pte") else "quantized graph"
    return {
        "label": artifact.label,
        "status": _status(artifact.status),
        "about": f"{artifact.backend} {artifact.precision}",
        "is_open": is_unfolded or artifact.status != "passed",
        "problems": [*filter(None, [_LOST_IN.get(artifact.lost_in or "")]), *artifact.problems],
        "tables": [it for it in _tables(artifact, evaluation) if it.rows or it.note],
        "samples_note": f"The {judged} against float, on each sample alone.",
        "samples": [_sample(it) for it in _maps(evaluation.get("worst_samples"))],
    }


def _tables(artifact: Artifact, evaluation: dict[str, Any]) -> Iterator[_Table]:
    gates = [
        [
            _Cell(it.gate, "code floor", "floor") if it.is_floor else _Cell(it.gate, "code"),
            _status("passed" if it.passed else "gate-failed"),
            it.detail,
        ]
        for it in artifact.gates
    ]
    has_floor = any(it.is_floor for it in artifact.gates)
    note = "A floor applies where the recipe sets no such gate." * has_floor
    yield _table("Gates", "Gate|Result|Found", gates, note)

    columns = "Compared|Output|>SQNR|>Cosine|>NaN|>Inf|>Samples"
    yield _table("Accuracy", columns, _outputs(evaluation), _accuracy_note(evaluation))
    columns = "Compared|Metric|>Value|>Reference|>Samples"
    yield _table("Metrics", columns, _metrics(evaluation))

    rungs = [
        [
            it.precision,
            _status(it.status),
            _size(it.bytes),
            _decibels(it.sqnr_db),
            "\n".join(it.problems),
        ]
        for it in artifact.rungs
    ]
    count = _map(evaluation.get("pte")).get("samples")
    note = f"Cheapest first; SQNR on {_count(count, 'sample')}." if rungs and count else ""
    yield _table(
        "Precisions that auto tried", "Precision|Result|>Size|>Worst SQNR|Problems", rungs, note
    )
    repairs = [[it.get("repair"), *_place(it), it.get("detail")] for it in artifact.repairs]
    yield _table("Repairs", "Repair|Module|Node|Fault", repairs)
    yield _table("Size and partitions", "Part|>Size|>Bytes", _parts(artifact))

    left = [
        [_Cell(it.get("op"), "code"), _module(it), it.get("reason"), it.get("count")]
        for it in artifact.cpu_ops
    ]
    note = "None." if artifact.pte and not left else ""
    yield _table("Ops left on the CPU", "Op|Module|Reason|>Count", left, note)
    unused = ([_Cell(name, "code")] for name in artifact.unused_weights)
    yield _table("Weights that the model does not use", "Key", unused)

    layers = [
        [*_place(it), _Cell(it.get("op"), "code"), _decibels(it.get("sqnr_db"))]
        for it in _maps(evaluation.get("layers"))
    ]
    note = "Each quantized op alone, fed with float values, on the one worst sample." * bool(layers)
    yield _table("Worst layers", "Module|Node|Op|>SQNR", layers, note)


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
        figures = _map(evaluation.get(key))
        for name, output in _map(figures.get("outputs")).items():
            it = _map(output)
            yield [
                title,
                _Cell(name, "code"),
                _decibels(it.get("sqnr_db")),
                _number(it.get("cosine"), ".6f"),
                *(_Cell(it.get(kind), "alarm" if it.get(kind) else "") for kind in ("nan", "inf")),
                figures.get("samples"),
            ]


def _metrics(evaluation: dict[str, Any]) -> Iterator[list[object]]:
    for key, title in _COMPARISONS.items():
        figures = _map(evaluation.get(key))
        for name, value in _map(figures.get("metrics")).items():
            reference = _map(figures.get("reference_metrics")).get(name)
            shown = (_number(it, ".4g") for it in (value, reference))
            yield [title, _Cell(name, "code"), *shown, figures.get("scored_samples")]


def _parts(artifact: Artifact) -> Iterator[list[object]]:
    facts = _map(artifact.pte)
    delegates = [it for each in _maps(facts.get("methods")) for it in _maps(each.get("delegates"))]
    parts: list[tuple[_Cell, object]] = [
        (
            _Cell("Whole file", below=artifact.sha256 and f"sha256 {artifact.sha256}"),
            artifact.bytes,
        ),
        *(
            (_Cell(f"Partition {number}: {it.get('backend')}"), it.get("bytes"))
            for number, it in enumerate(delegates, 1)
        ),
        (_Cell("Weights outside the partitions"), facts.get("named_data_bytes")),
    ]
    return ([part, _size(size), _number(size, ",.0f")] for part, size in parts if size)


def _inputs(manifest: Manifest) -> Iterator[list[object]]:
    worker = _Cell(manifest.builder.get("worker_sha256"), "hash")
    yield ["ptebuild", manifest.builder.get("version"), worker]
    tools = {name: it for name, it in manifest.toolchain.items() if it and name != "qnn"}
    environment = _Cell(tools.pop("environment", None), "hash")
    yield ["environment", ", ".join(f"{name} {it}" for name, it in tools.items()), environment]
    for role, it in manifest.sources.items():
        yield [role, it.get("version"), _Cell(it.get("sha256"), "hash")]
    drawn = manifest.calibration
    about = f"{_count(len(drawn.samples), 'sample')}, seed {manifest.seed}"
    yield ["calibration", about, _Cell(drawn.inputs_sha256, "hash")]


def _sample(sample: dict[str, Any]) -> tuple[object, str, str | None]:
    picture = sample.get("picture")
    is_jpeg = isinstance(picture, str) and _JPEG.fullmatch(picture)
    return sample.get("id"), _decibels(sample.get("sqnr_db")), picture if is_jpeg else None


def _table(title: str, columns: str, rows: Iterable[Iterable[object]], note: str = "") -> _Table:
    """`columns` is as in `Name|>Figure`, where `>` aligns one to the right."""
    heads = [_Cell(it.lstrip(">"), "figure" * it.startswith(">")) for it in columns.split("|")]
    cells = [[_cell(it, head) for it, head in zip(row, heads, strict=True)] for row in rows]
    return _Table(title, heads, cells, note)


def _cell(value: object, head: _Cell) -> _Cell:
    text, style, below = value if isinstance(value, _Cell) else _Cell(value)
    return _Cell(_NONE if text in (None, "") else text, f"{style} {head.style}".strip(), below)


def _status(status: Status) -> _Cell:
    return _Cell(status.removeprefix("gate-"), "pill good" if status == "passed" else "pill bad")


def _module(row: dict[str, Any]) -> _Cell:
    return _Cell(row.get("module") or "(the model)", "code")


def _place(row: dict[str, Any]) -> list[_Cell]:
    return [_module(row), _Cell(row.get("node"), "code")]


def _map(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _maps(value: object) -> list[dict[str, Any]]:
    return [_map(it) for it in value] if isinstance(value, list) else []


def _float(value: object) -> float | None:
    if isinstance(value, int):
        return float(value) if abs(value) < 2**64 else None
    return value if isinstance(value, float) else None


def _number(value: object, spec: str, unit: str = "") -> str:
    return _NONE if (number := _float(value)) is None else f"{number:{spec}}{unit}"


def _decibels(value: object) -> str:
    return _number(value, ".1f", " dB")


def _size(value: object) -> str:
    return _NONE if (number := _float(value)) is None else format_size(number)


def _count(number: object, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
