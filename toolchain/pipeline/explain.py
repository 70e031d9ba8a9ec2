"""`build --explain`: which stages will run, and what changed since they last did."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from toolchain.output.diff import changes
from toolchain.pipeline.scheduler import Step, Taken
from toolchain.pipeline.stage_store import worker_digest
from toolchain.pipeline.stages import LOCATE, STAGES
from toolchain.pipeline.walk import Walk
from toolchain.protocol import digest
from toolchain.store.cache import read_entry, write_whole


@dataclass(frozen=True)
class Entry:
    step: str
    action: Literal["cached", "runs", "follows"]
    why: str


@dataclass(frozen=True)
class History:
    """What each step of a recipe read when it was last taken."""

    file: Path
    environment: str

    def remember(self, taken: Sequence[Taken]) -> None:
        latest = {it.step.slot: self._reads(it.step) for it in taken}
        write_whole(self.file, json.dumps(read_entry(self.file) | latest))

    def why_it_runs(self, step: Step) -> str:
        if (before := read_entry(self.file).get(step.slot)) is None:
            return "it has not run before"
        changed = list(changes(before, self._reads(step)))
        return "; ".join(changed) or "its last run failed, or its cache entry is gone or damaged"

    def _reads(self, step: Step) -> dict[str, Any]:
        worker = {"environment": self.environment, "ptebuild's worker": worker_digest()}
        return {**worker, **_flat(step.job)}


def _flat(value: Any) -> Any:
    """A job in the recipe's words, with hashes for what is long."""
    if isinstance(value, str) and value.startswith(("inputs/", "code/", "results/")):
        return value.split("/")[1]
    if not isinstance(value, dict):
        return value
    if "passes" in value:
        value = value | {"passes": {it["name"]: it["options"] or "on" for it in value["passes"]}}
    flat: dict[str, Any] = {}
    for key, item in value.items():
        if key in ("graphs", "draft", "script"):
            flat |= _flat(item)
        else:
            flat[key] = (
                digest(item)
                if key in ("samples", "spare", "answers", "references", "recorded", "in_a_row")
                else _flat(item)
            )
    return flat


def entries(
    walk: Walk, taken: Sequence[Taken], history: History, no_cache: bool
) -> Iterator[Entry]:
    """`taken` holds the steps that were found in the cache."""
    order = [it.name for it in (*STAGES, LOCATE)]
    for each in sorted(taken, key=lambda it: order.index(it.step.stage)):
        yield Entry(each.step.label, "cached", "nothing that it reads has changed")
    for step in walk.missing:
        yield Entry(step.label, "runs", "--no-cache" if no_cache else history.why_it_runs(step))
    for stage in walk.waiting:
        awaited = " and ".join(step.stage for step in walk.missing)
        why = "--no-cache" if no_cache else f"unless {awaited} gives a known result"
        yield Entry(stage.label(walk.attempt), "follows", why)
