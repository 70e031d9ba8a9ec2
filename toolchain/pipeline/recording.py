"""Putting together what a build records."""

import hashlib
import platform
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from toolchain import __version__
from toolchain.backends import sdks
from toolchain.executors.base import Executor
from toolchain.pipeline.attempts import Made, Maker
from toolchain.pipeline.plan import select_units
from toolchain.pipeline.scheduler import StageFailed, StageRunner
from toolchain.pipeline.stage_store import worker_digest
from toolchain.protocol import Sample, digest
from toolchain.record.manifest import RECIPE_FOLDER, Drawn, Evaluation, Manifest
from toolchain.record.resolved import recipe_folder


def record(
    maker: Maker, made: Sequence[Made], run: dict[str, Any]
) -> tuple[Manifest, dict[str, Path | bytes]]:
    """The manifest, and the files that go beside it."""
    inputs = maker.runner.inputs
    recipe, lock = inputs.recipe, inputs.lock
    folder = recipe_folder(recipe, lock, inputs.code)
    files: dict[str, Path | bytes] = {f"{RECIPE_FOLDER}/{name}": it for name, it in folder.items()}
    for each in made:
        if each.pte and each.artifact.status == "passed":
            files[each.artifact.file] = each.pte
        if each.ranges and each.artifact.ranges_file:
            files[each.artifact.ranges_file] = each.ranges
    calibration, evaluation = Drawn(), Evaluation(waived=recipe.data.evaluation == 0)
    with suppress(StageFailed):  # every artifact carries that failure
        drawn = maker.draw().values
        calibration = Drawn(**_drawn(drawn["calibration"]))
        evaluation = evaluation.model_copy(update=_drawn(drawn["evaluation"]))
        if not drawn["evaluation"]:
            evaluation.floor_samples = [sample["id"] for sample in maker.evaluation_samples()]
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
        sources={
            role: source.model_dump(exclude={"request"}, exclude_none=True)
            for role, source in lock.sources.items()
            if role in recipe.used_sdks or role not in sdks()
        },
        recipe_files={name: hashlib.sha256(it).hexdigest() for name, it in sorted(folder.items())},
        all_targets=[unit.label for unit in select_units(recipe)],
        calibration=calibration,
        evaluation=evaluation,
        artifacts=[each.artifact for each in made],
        run=run,
    )
    return manifest, files


def _drawn(samples: list[Sample]) -> dict[str, Any]:
    hashes = [sample["sha256"] for sample in samples]
    ids = [sample["id"] for sample in samples]
    return {"samples": ids, "inputs_sha256": digest(hashes), "sample_sha256": hashes}


def run_facts(
    runner: StageRunner, executor: Executor, started: datetime, jobs: int
) -> dict[str, Any]:
    """A cached stage counts with the peaks and the warnings from when it ran."""
    usages = [usage for _, usage, _ in runner.log if usage]
    return {
        "executor": executor.name,
        "not_isolated": list(executor.not_isolated),
        **executor.facts(),
        "open_files_limit": runner.inputs.recipe.limits.open_files,
        "peak_open_files": max((usage["peak_open_files"] for usage in usages), default=0),
        "peak_memory_bytes": max((usage["peak_memory_bytes"] for usage in usages), default=0),
        "jobs": jobs,
        "started": started.isoformat(timespec="seconds"),
        "seconds": round((datetime.now(UTC) - started).total_seconds(), 2),
        "kernel": platform.release(),
        "stages": [
            {"stage": step.stage, "label": step.label, "cached": is_cached}
            | {key: value for key, value in (usage or {}).items() if key != "warnings"}
            for step, usage, is_cached in runner.log
        ],
        "warnings": [
            f"{step.label}: {warning}"
            for step, usage, _ in runner.log
            for warning in (usage["warnings"] if usage else [])
        ],
        "source_paths": {role: str(path) for role, path in runner.inputs.paths.items()},
    }
