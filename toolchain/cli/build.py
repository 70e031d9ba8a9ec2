"""The `build` command."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolchain.cli import actions
from toolchain.cli.console import for_a_page, say, say_json, show_error, table, tell
from toolchain.cli.display import Display
from toolchain.cli.options import (
    ExecutorOption,
    JobsOption,
    Json,
    Locked,
    Offline,
    Out,
    Recipes,
    RemoteOption,
    load_all,
    require_distinct_names,
)
from toolchain.errors import PtebuildError
from toolchain.recipe.units import format_size
from toolchain.remote import remote_or_none

if TYPE_CHECKING:
    from toolchain.output.manifest import Manifest
    from toolchain.pipeline.build import BuildOptions, BuildResult
    from toolchain.recipe.load import RecipeFile
    from toolchain.remote.client import Remote


def build(
    recipes: Recipes,
    out: Out = Path("dist"),
    executor: ExecutorOption = "auto",
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[:SOC]", help="Build only this; may be repeated."),
    ] = None,
    jobs: JobsOption = None,
    locked: Locked = False,
    offline: Offline = False,
    no_cache: Annotated[
        bool,
        typer.Option("--no-cache", help="Redo the stages, not the downloads or the environment."),
    ] = False,
    baseline: Annotated[
        Path | None, typer.Option(help="An earlier output, for the max_size_growth gate.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say what a build will run and why, and stop.")
    ] = False,
    remote: RemoteOption = None,
    as_json: Json = False,
) -> None:
    """Lock, fetch, plan, lower, run, compare and record."""
    from toolchain.pipeline.build import BuildOptions
    from toolchain.pipeline.units import select_units

    options = BuildOptions(
        out=out,
        executor=executor,
        targets=target or (),
        jobs=jobs,
        locked=locked,
        offline=offline,
        no_cache=no_cache,
        baseline=baseline,
        others_read_the_log=actions.is_running(),
    )
    loaded = load_all(recipes)
    require_distinct_names(loaded)
    for each in loaded.values():
        select_units(each.recipe, options.targets)
    with remote_or_none(remote) as far:
        (_explain if explain else _build)(list(loaded.values()), options, far, as_json)


def _build(
    loaded: "list[RecipeFile]", options: "BuildOptions", far: "Remote | None", as_json: bool
) -> None:
    from toolchain.pipeline.build import build_recipe

    reports, statuses = [], []
    for each in loaded:
        report: dict[str, object] = {"name": each.recipe.name, "folder": None, "manifest": None}
        try:
            with actions.group(f"ptebuild {each.recipe.name}"):
                result = (far.build if far else build_recipe)(each, options, Display())
        except PtebuildError as stopped:
            error: PtebuildError | None = stopped
            show_error(stopped)
            actions.summarize(f"{each.recipe.name}: failed", [], [for_a_page(stopped)])
        else:
            error = result.error
            report |= {"folder": result.folder, "manifest": result.manifest.model_dump()}
            report["private_report"] = result.private_report
            _show(each, result, as_json)
        reports.append(report | {"error": error and str(error)})
        statuses += [error.exit_status] if error else []
    if as_json:
        say_json(reports)
    raise typer.Exit(min(statuses, default=0))


def artifact_rows(manifest: "Manifest") -> list[list[str]]:
    from toolchain.output.interface import least_sdks
    from toolchain.output.interface_tables import sdk_words

    rows = [
        [
            "file",
            "precision",
            "status",
            "size",
            "wide",
            "float weights",
            "partitions",
            "SQNR",
            "metric",
            "sha256",
            "least runtime",
        ]
    ]
    return rows + [
        [
            it.file,
            it.precision,
            it.status,
            format_size(it.bytes) if it.bytes else "-",
            "-" if it.wide_share is None else f"{it.wide_share:.0f}%",
            "-" if it.float_weights is None else f"{it.float_weights:.0%}",
            "-" if it.partitions is None else str(it.partitions),
            "not run" if it.sqnr_db is None else f"{it.sqnr_db:.1f} dB",
            it.metric or "-",
            (it.sha256 or "-")[:12],
            sdk_words(least_sdks(it, manifest)) or "-",
        ]
        for it in manifest.artifacts
    ]


def _show(loaded: "RecipeFile", result: "BuildResult", as_json: bool) -> None:
    manifest, run = result.manifest, result.manifest.run
    rows = artifact_rows(manifest)
    if not as_json:
        cached = sum(stage["cached"] for stage in run["stages"])
        say(table(rows))
        say(
            f"{result.folder}: {run['seconds']:.1f} s, {run['executor']} executor, {cached} of "
            f"{len(run['stages'])} stages cached, peak {format_size(run['peak_memory_bytes'])} and "
            f"{run['peak_open_files']} of {run['open_files_limit']} descriptors"
        )
    has_samples = any(it.evaluation for it in manifest.artifacts)
    if has_samples and loaded.recipe.data.private is not False:
        tell(f"The output shows no sample. Your own report does: {result.private_report}")
    problems = [f"{it.label}: {text}" for it in manifest.artifacts for text in it.problems]
    actions.summarize(f"{manifest.name}: {'failed' if problems else 'passed'}", rows, problems)
    if result.error:
        show_error(result.error, annotate=False)
    for artifact in manifest.artifacts:
        target = ("targets", artifact.target)
        faults = [(it.gate, f"{it.gate}: {it.detail}") for it in artifact.gates if not it.passed]
        for gate, text in [("", artifact.error)] if artifact.error else faults:
            keys = ((*target, "gates", gate), ("gates", gate), target)
            at = loaded.problem(next(key for key in keys if key in loaded.document.origins), "")
            actions.annotate(f"{artifact.label}: {text}", at.file, at.line)


def _explain(
    loaded: "list[RecipeFile]", options: "BuildOptions", far: "Remote | None", as_json: bool
) -> None:
    from toolchain.pipeline.build import explain_recipe

    way = far.explain if far else explain_recipe
    plans = {each.recipe.name: way(each, options, Display()) for each in loaded}
    if as_json:
        return say_json({name: [asdict(entry) for entry in plan] for name, plan in plans.items()})
    say(table([[name, it.step, it.action, it.why] for name, plan in plans.items() for it in plan]))
