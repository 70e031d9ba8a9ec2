"""`build --explain`: which stages will run, and what changed since they last did."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolchain.pipeline.attempts import Maker
from toolchain.pipeline.plan import Unit, quantization_of
from toolchain.pipeline.scheduler import NotCached, StageRunner, Step
from toolchain.pipeline.stage_store import worker_digest
from toolchain.protocol import digest
from toolchain.record.diff import changes
from toolchain.sources.cache import read_entry, write_whole

_ORDER = ("draw", "calibrate", "lower", "evaluate")


@dataclass(frozen=True)
class Entry:
    step: str
    action: str  # cached, runs, or follows
    why: str


def _history_file(runner: StageRunner) -> Path:
    return runner.inputs.store.cache.folder("history") / f"{runner.inputs.recipe.name}.json"


def _slot(step: Step) -> str:
    """Without the precision, so that a changed one shows as a change."""
    return " ".join(step.label.split()[:2])


def _reads(runner: StageRunner, step: Step) -> dict[str, Any]:
    environment = runner.inputs.lock.environment.digest
    return {"environment": environment, "ptebuild's worker": worker_digest(), **_flat(step.job)}


def _flat(value: Any) -> Any:
    """A job in the recipe's words, with hashes for what is long."""
    if isinstance(value, str) and value.startswith(("inputs/", "code/", "results/")):
        return value.split("/")[1]
    if not isinstance(value, dict):
        return value
    flat: dict[str, Any] = {}
    for key, item in value.items():
        if key in ("graph", "calibrated"):
            flat |= _flat(item)
        else:
            flat[key] = digest(item) if key == "samples" else _flat(item)
    return flat


def remember(runner: StageRunner) -> None:
    file = _history_file(runner)
    latest = {_slot(step): _reads(runner, step) for step, _, _ in runner.log}
    write_whole(file, json.dumps(read_entry(file) | latest))


def what_will_run(maker: Maker, units: Sequence[Unit], no_cache: bool) -> list[Entry]:
    history, entries = read_entry(_history_file(maker.runner)), {}
    for unit in units:
        try:
            maker.make(unit)
            missing = None
        except NotCached as miss:
            missing = miss.step
        for step, _, _ in maker.runner.log:
            entries[step.label] = Entry(step.label, "cached", "nothing that it reads has changed")
        if missing:
            why = "--no-cache" if no_cache else _why(maker.runner, missing, history)
            entries[missing.label] = Entry(missing.label, "runs", why)
            for label in _steps_after(missing, unit, maker.recipe.data.evaluation > 0):
                why = "--no-cache" if no_cache else f"unless {missing.stage} gives a known result"
                entries.setdefault(label, Entry(label, "follows", why))
    return list(entries.values())


def _why(runner: StageRunner, step: Step, history: dict[str, Any]) -> str:
    if (before := history.get(_slot(step))) is None:
        return "it has not run before"
    changed = list(changes(before, _reads(runner, step)))
    return "; ".join(changed) or "its last run failed, or its cache entry is gone or damaged"


def _steps_after(step: Step, unit: Unit, evaluates: bool) -> list[str]:
    precision = (
        unit.target.precisions_to_try(unit.soc)[0]
        if step.stage == "draw"
        else step.label.split()[-1]
    )
    labels = {
        "calibrate": quantization_of(unit.target, precision)["observer"] and unit.name,
        "lower": unit.label,
        "evaluate": evaluates and unit.label,
    }
    later = _ORDER[_ORDER.index(step.stage) + 1 :]
    return [f"{stage} {labels[stage]} {precision}" for stage in later if labels[stage]]
