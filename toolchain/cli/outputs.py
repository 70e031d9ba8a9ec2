"""The commands that read what was built: verify, diff and inspect."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolchain.cli.console import say, say_json, table
from toolchain.cli.display import Display
from toolchain.cli.options import (
    ExecutorOption,
    JobsOption,
    Json,
    Offline,
    Output,
    RemoteOption,
    Sources,
    moved_sources,
)
from toolchain.errors import UsageError, VerificationError
from toolchain.recipe.units import format_size

if TYPE_CHECKING:
    from toolchain.output.manifest import Artifact
    from toolchain.output.pte_facts import MethodFacts


def verify(
    folder: Output,
    rebuild: Annotated[
        bool,
        typer.Option("--rebuild", help="Build again and compare. This runs the output's code."),
    ] = False,
    from_plan: Annotated[
        bool, typer.Option("--from-plan", help="Rebuild from the output's plans, without a search.")
    ] = False,
    source: Sources = None,
    executor: ExecutorOption = "auto",
    jobs: JobsOption = None,
    offline: Offline = False,
    remote: RemoteOption = None,
    as_json: Json = False,
) -> None:
    """Check an output's files against its record."""
    from toolchain import api

    if source and not (rebuild or from_plan):
        raise UsageError("--source goes with --rebuild, and is written like data=./photos.")
    try:
        result = api.verify(
            folder,
            rebuild=rebuild,
            from_plan=from_plan,
            sources=moved_sources(source),
            executor=executor,
            jobs=jobs,
            offline=offline,
            remote=remote,
            progress=Display(),
        )
    except VerificationError as error:
        if as_json:
            say_json({"verified": False, "error": str(error)})
        raise
    files = [asdict(each) for each in result.rebuilt] or [
        {"file": it.file, "verdict": "matches the record", "detail": ""}
        for it in result.manifest.artifacts
    ]
    if as_json:
        return say_json({"verified": True, "files": files})
    say(table([list(file.values()) for file in files]))


def diff(first: Output, second: Output, as_json: Json = False) -> None:
    """Name the first thing that differs between two outputs. Exits 5 if their files differ."""
    from toolchain.output.diff import compare_outputs

    comparison = compare_outputs(first, second)
    differences = comparison.differences
    if as_json:
        files = [
            {"target": it.label, "first": _brief(it.first), "second": _brief(it.second)}
            for it in comparison.files
        ]
        cause = differences[0].what if differences else None
        report = {"cause": cause, "differences": [asdict(it) for it in differences], "files": files}
        say_json({"identical": comparison.is_identical} | report)
    else:
        for position, difference in enumerate(differences):
            say(f"{'Then' if position else 'First difference'}: {difference.what}")
            say("\n".join(f"  {detail}" for detail in difference.details))
        rows = [["target", "side", "bytes", "SQNR", "metric", "sha256"]]
        for pair in comparison.files:
            rows += [[pair.label, "A", *_row(pair.first)], [pair.label, "B", *_row(pair.second)]]
        say(table(rows))
        say("The files are identical." if comparison.is_identical else "The files differ.")
    raise typer.Exit(0 if comparison.is_identical else VerificationError.exit_status)


def _brief(artifact: "Artifact | None") -> dict[str, Any] | None:
    if artifact is None:
        return None
    return artifact.model_dump(include={"bytes", "sha256", "sqnr_db"}) | {"metric": artifact.metric}


def _row(artifact: "Artifact | None") -> list[str]:
    if not (artifact and artifact.sha256):
        return ["not built", "-", "-", "-"]
    sqnr = "not run" if artifact.sqnr_db is None else f"{artifact.sqnr_db:.1f} dB"
    size = f"{artifact.bytes:,}" if artifact.status == "passed" else "not shipped"
    return [size, sqnr, artifact.metric or "-", artifact.sha256[:12]]


def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE.pte")], as_json: Json = False
) -> None:
    """Show what any .pte file takes, gives and needs."""
    from toolchain.output.pte import inspect_pte

    facts = inspect_pte(file)
    if as_json:
        return say_json(facts)
    say(f"{file}: {facts['bytes']:,} bytes")
    if facts["named_data_bytes"]:
        say(f"weights outside the delegates' payloads: {format_size(facts['named_data_bytes'])}")
    for method in facts["methods"]:
        say(f"method {method['name']}")
        say(table([[f"  {name}", text] for name, text in _method_rows(method)]))


def _method_rows(method: "MethodFacts") -> Iterator[tuple[str, str]]:
    for kind, values in (("input", method["inputs"]), ("output", method["outputs"])):
        for position, value in enumerate(values):
            text = value["dtype"] + ("" if value["shape"] is None else f" {value['shape']}")
            if value.get("dynamic"):
                text += " at most"
            if "value" in value:
                text += f" = {value['value']!r}"
            order = value.get("dim_order")
            yield f"{kind} {position}", text + (f", dim order {order}" if order else "")
    for position, delegate in enumerate(method["delegates"]):
        text = f"{delegate['backend']}, {format_size(delegate['bytes'])}"
        if qnn := delegate.get("qnn"):
            text += f", {qnn['soc']}, HTP {qnn['htp']}, VTCM {qnn['vtcm_mb']} MB"
            text += f", SDK {qnn['sdk_build_id'] or 'unknown'}"
            if mode := qnn.get("performance_mode"):
                text += f", {mode}"
        yield f"delegate {position}", text
    yield "CPU kernels", ", ".join(method["cpu_kernels"]) or "none"
