"""The commands that take an output to a phone: android and device."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolchain.cli.console import say, say_json, table, tell
from toolchain.cli.display import Display
from toolchain.cli.options import ExecutorOption, Json, Offline, Output, Sources, moved_sources
from toolchain.errors import PtebuildError, UsageError
from toolchain.recipe.units import format_size

if TYPE_CHECKING:
    from toolchain.devices.verdict import Checked, Verdict

_Targets = Annotated[
    list[str] | None, typer.Option(metavar="NAME[:SOC]", help="Take only this; may be repeated.")
]


def android(
    folder: Output,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the app's files go.")],
    target: _Targets = None,
    package: Annotated[str, typer.Option(help="Of the Java classes.")] = "ptebuild",
    as_json: Json = False,
) -> None:
    """Write what an Android app needs in order to load an output's files."""
    from toolchain.devices.android import write_for_android

    written = write_for_android(folder, out, Display(), targets=target or (), package=package)
    if as_json:
        return say_json({"folder": out, "files": written})
    say("\n".join(str(out / name) for name in written))


def device(
    folder: Output,
    serial: Annotated[
        str | None, typer.Option(help="The device, as `adb devices` names it.")
    ] = None,
    runner: Annotated[
        Path | None, typer.Option(envvar="PTEBUILD_RUNNER", help="ptebuild's runner for Android.")
    ] = None,
    qnn: Annotated[
        str | None,
        typer.Option(metavar="PATH|VERSION", help="QNN's SDK or AAR; by default $QNN_SDK_ROOT."),
    ] = None,
    target: _Targets = None,
    max_latency: Annotated[
        str | None, typer.Option(metavar="MS", help="Exit 4 if a 90th percentile is above this.")
    ] = None,
    clean: Annotated[
        bool, typer.Option("--clean", help="Leave not even the runner and the models behind.")
    ] = False,
    bundle: Annotated[
        Path | None, typer.Option(help="Write a folder for a computer that has only adb, and stop.")
    ] = None,
    results: Annotated[Path | None, typer.Option(help="Judge what a bundle gave.")] = None,
    source: Sources = None,
    executor: ExecutorOption = "auto",
    offline: Offline = False,
    as_json: Json = False,
) -> None:
    """Run an output on a device over adb, and judge it. This runs the output's code."""
    from toolchain.devices.check import DeviceCheck, DeviceOptions

    if (bundle and (results or max_latency)) or ((bundle or results) and (serial or clean)):
        raise UsageError(
            "--bundle and --results are separate steps, and neither reaches a device. Leave out "
            "--serial and --clean, and give --max-latency with --results."
        )
    options = DeviceOptions(
        targets=target or (),
        runner=runner,
        qnn=qnn,
        max_latency_ms=None if max_latency is None else _milliseconds(max_latency),
        sources=moved_sources(source),
        executor=executor,
        offline=offline,
    )
    try:
        check = DeviceCheck(folder, options, Display())
        if bundle:
            check.save_bundle(bundle)
            readme = bundle / "README.txt"
            return say_json({"bundle": bundle}) if as_json else say(f"Now follow {readme}.")
        if results:
            verdict = check.from_results(results)
        else:
            verdict = check.over_adb(serial, leaves_nothing=clean)
    except PtebuildError as error:
        if as_json:
            say_json({"passed": False, "error": str(error)})
        raise
    if as_json:
        say_json(verdict.as_json())
    else:
        _show(verdict)
    tell(f"The result is in {verdict.save_beside(folder)}.")
    if verdict.error:
        raise verdict.error


def _milliseconds(text: str) -> float:
    if not (found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?|\.\d+) ?(ms|s)?", text.strip().lower())):
        raise UsageError(f"--max-latency: cannot read {text!r}; write it like 20ms or 1.5s.")
    return float(found[1]) * (1000 if found[2] == "s" else 1)


def _show(verdict: "Verdict") -> None:
    device = verdict.device
    say(f"{device['model']}, SoC {device['soc'] or 'unknown'}, Android {device['android']}")
    heads = ["file", "status", "SQNR", "in the build", "metric", "load", "peak memory"]
    say(table([heads, *map(_file_row, verdict.files)]))
    if rows := [row for it in verdict.files for row in _latency_rows(it)]:
        say("\n" + table([["file", "call", "median", "90th percentile", "timed calls"], *rows]))
    if rows := [row for it in verdict.files for row in _token_rows(it)]:
        say("\n" + table([["file", "prefill", "decode"], *rows]))


def _file_row(file: "Checked") -> list[str]:
    figures = (file.judged and file.judged.sqnr_db, file.built.sqnr_db)
    measured = file.measured
    return [
        file.built.file,
        file.status,
        *("not run" if it is None else f"{it:.1f} dB" for it in figures),
        (file.judged and file.judged.metric) or "-",
        f"{measured.load_ms:.0f} ms" if measured else "-",
        format_size(measured.peak_memory_bytes) if measured else "-",
    ]


def _latency_rows(file: "Checked") -> Iterator[list[str]]:
    """For each method its smallest inputs and its largest. The result's file has all."""
    latencies = file.measured.latencies if file.measured else []
    for it in latencies:
        of_the_method = [other for other in latencies if other.method == it.method]
        if it in (of_the_method[0], of_the_method[-1]):
            call = f"{it.method}({', '.join(map(str, it.shapes))})"
            times = (f"{each:.2f} ms" for each in (it.median_ms, it.p90_ms))
            yield [file.built.file, call, *times, str(it.calls)]


def _token_rows(file: "Checked") -> Iterator[list[str]]:
    if rates := file.tokens_per_second:
        prefill, decode = (
            "-" if it is None else f"{it:,.{1 if it >= 1 else 3}f} tokens/s"
            for it in (rates.prefill, rates.decode)
        )
        chunks = f", {rates.prefill_chunk} at a time" if rates.prefill_chunk else ""
        yield [file.built.file, prefill + chunks, decode]
