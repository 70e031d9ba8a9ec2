"""Putting together what a build records."""

import hashlib
import platform
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from toolchain import __version__
from toolchain.catalog.backends import sdks
from toolchain.executors.base import Executor
from toolchain.output.manifest import (
    ASSETS_FOLDER,
    RECIPE_FOLDER,
    Drawn,
    Evaluation,
    Manifest,
    SourceFacts,
)
from toolchain.output.resolved import recipe_folder
from toolchain.output.run import Run, StageRun
from toolchain.pipeline.attempts import Built
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.scheduler import Taken
from toolchain.pipeline.stage_store import worker_digest
from toolchain.pipeline.stages import DRAW, REFERENCE, TRACE, evaluation_samples
from toolchain.pipeline.units import select_units
from toolchain.protocol import ASSET_PREFIX, digest
from toolchain.protocol.jobs import Sample
from toolchain.protocol.results import DrawResult
from toolchain.recipe.lock import LockedSource


def record(
    inputs: Inputs, built: Sequence[Built], run: Run, work: Path
) -> tuple[Manifest, dict[str, Path | bytes]]:
    """The manifest with all that is private still in it, and the files that go beside it."""
    recipe, lock = inputs.recipe, inputs.lock
    folder = recipe_folder(recipe, lock, inputs.code, inputs.paths)
    files: dict[str, Path | bytes] = {f"{RECIPE_FOLDER}/{name}": it for name, it in folder.items()}
    for each in built:
        artifact = each.artifact
        if artifact.status == "passed":
            files[artifact.file] = each.pte
        files |= {name: work / "results" / it for name, it in artifact.stage_files.items()}
    calibration, evaluation = Drawn(), Evaluation(waived=recipe.data.evaluation == 0)
    licenses, assets, preprocessing, labels = {}, {}, None, None
    if DRAW in (results := built[0].walk.results):
        drawn = results[DRAW].values
        calibration, licenses = _drawn(drawn["calibration"], drawn), drawn["licenses"]
        preprocessing, labels = drawn["preprocessing"], drawn["labels"]
        for file, sha256 in results[DRAW].hashes.items():
            if (name := file.removeprefix(ASSET_PREFIX)) != file:
                assets[name], files[f"{ASSETS_FOLDER}/{name}"] = sha256, results[DRAW].path(file)
        # Any file that got as far knows how many samples there was room for.
        judged = next((it.walk.results for it in built if REFERENCE in it.walk.results), results)
        samples = evaluation_samples(recipe, judged)
        own = _drawn(samples if drawn["evaluation"] else [], drawn)
        evaluation = evaluation.model_copy(update=dict(own))
        if not drawn["evaluation"]:
            evaluation.floor_samples = [it["id"] for it in samples]
    traces = (it.walk.results[TRACE].values for it in built if TRACE in it.walk.results)
    decoding = None
    for traced in list(traces)[:1]:
        decoding, labels = (
            traced["traced"]["read"]["decoding"],
            traced["labels"] if recipe.model.task else labels,
        )
    versions = lock.environment.versions
    manifest = Manifest(
        name=recipe.name,
        seed=recipe.seed,
        builder={"version": __version__, "worker_sha256": worker_digest()},
        toolchain={
            **{name: versions[name] for name in ("python", "executorch", "torch", "torchvision")},
            "glibc": versions["sysroot_linux-64"],
            **dict.fromkeys(sdks()),
            **{name: lock.sources[name].version for name in recipe.used_sdks},
            "environment": lock.environment.digest,
        },
        left_out=inputs.layers.left_out,
        licenses=licenses,
        sources={
            role: _source(source)
            for role, source in lock.sources.items()
            if role in recipe.used_sdks or role not in sdks()
        },
        recipe_files={name: hashlib.sha256(it).hexdigest() for name, it in sorted(folder.items())},
        assets=assets,
        preprocessing=preprocessing,
        task=recipe.model.described_task.name or None,
        decoding=decoding,
        labels=labels,
        app=recipe.app.model_dump(exclude_none=True),
        all_targets=[unit.label for unit in select_units(recipe)],
        calibration=calibration,
        evaluation=evaluation,
        artifacts=[each.artifact for each in built],
        run=run,
    )
    return manifest, files


def _source(locked: LockedSource) -> SourceFacts:
    return cast(SourceFacts, locked.model_dump(exclude={"request"}, exclude_none=True))


def _drawn(samples: list[Sample], drawn: DrawResult) -> Drawn:
    hashes = [sample["sha256"] for sample in samples]
    ids = [sample["id"] for sample in samples]
    truncated = set(drawn["truncated"])
    cut = [sample["id"] for sample in samples if sample["index"] in truncated]
    return Drawn(samples=ids, inputs_sha256=digest(hashes), sample_sha256=hashes, truncated=cut)


def run_facts(
    inputs: Inputs, taken: Sequence[Taken], executor: Executor, started: datetime, jobs: int
) -> Run:
    """A cached stage counts with the peaks and the warnings from when it ran."""
    usages = [(it.step, it.usage) for it in taken if it.usage]
    limits = inputs.recipe.limits
    run = Run(
        executor=executor.name,
        not_isolated=list(executor.not_isolated),
        open_files_limit=limits.open_files,
        peak_open_files=max((usage["peak_open_files"] for _, usage in usages), default=0),
        peak_memory_bytes=max((usage["peak_memory_bytes"] for _, usage in usages), default=0),
        jobs=jobs,
        started=started.isoformat(timespec="seconds"),
        seconds=round((datetime.now(UTC) - started).total_seconds(), 2),
        kernel=platform.release(),
        stages=[_stage_run(it) for it in taken],
        warnings=[f"{step.label}: {text}" for step, usage in usages for text in usage["warnings"]],
    )
    facts = executor.facts()
    if "engine" in facts:
        run["engine"] = facts["engine"]
    if "image" in facts:
        run["image"] = facts["image"]
    return run


def _stage_run(taken: Taken) -> StageRun:
    step, usage, was_cached = taken
    run = StageRun(stage=step.stage, label=step.label, cached=was_cached)
    if usage:
        run["seconds"] = usage["seconds"]
        run["peak_open_files"] = usage["peak_open_files"]
        run["peak_memory_bytes"] = usage["peak_memory_bytes"]
    return run
