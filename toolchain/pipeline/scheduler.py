"""Giving each stage's result once: from the store, or from the worker when a core is free."""

import itertools
import json
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from toolchain.errors import BuildError
from toolchain.executors.session import Session
from toolchain.pipeline.stage_store import StageResult, StageStore, stage_key
from toolchain.progress import Progress
from toolchain.protocol import JOURNAL_SUFFIX, digest
from toolchain.protocol.events import Failure, FailureKind, Task, Usage
from toolchain.protocol.jobs import Job, StageName
from toolchain.store.cache import remove_tree

_Value = TypeVar("_Value")
_FAULT_FILE = "fault.json"
_HEAD_START = 0.05  # seconds, for a step that needs one core over one that would take them all
# These come from export, a backend or a stack. Any other message may be one of the user's code.
_ABOUT_THE_MODEL: tuple[FailureKind, ...] = ("export", "fault", "crashed")
_ENDINGS: dict[FailureKind, str] = {"memory": "ran out of memory", "halted": "was stopped"}
NO_SAMPLES_FILE = "no-samples"  # marks a stored result that holds only what an output would
_WITHOUT_SAMPLES: tuple[StageName, ...] = ("plan", "lower", "share")

Spread = Literal["one", "free", "shared"]
"""The cores over which a step divides its samples: one, all that are free, or all there are.

A step that would leave its cores idle for a part of its time shares them with one other step.
"""


@dataclass(frozen=True, kw_only=True)
class Step:
    stage: StageName
    slot: str
    label: str
    job: Job
    spread: Spread
    journal: Job | None = None  # steps with the same share what they have measured


@dataclass(frozen=True)
class Failed:
    stage: StageName
    kind: FailureKind
    message: str


Outcome = StageResult[Any] | Failed


class Taken(NamedTuple):
    step: Step
    usage: Usage | None
    was_cached: bool


class Worker(NamedTuple):
    session: Session
    require_unchanged_sources: Callable[[], None]


class _Cores:
    def __init__(self, count: int) -> None:
        self.count = count
        self._used = 0
        self._changed = threading.Condition()

    @contextmanager
    def take(self, spread: Spread) -> Iterator[int]:
        """Gives the number of processes."""
        if spread != "one":
            time.sleep(_HEAD_START)
        with self._changed:
            self._changed.wait_for(lambda: self._used < self.count)
            most = {"one": 1, "free": self.count, "shared": math.ceil(self.count / 2)}[spread]
            taken = min(most, self.count - self._used)
            self._used += taken
        try:
            yield self.count if spread == "shared" else taken
        finally:
            with self._changed:
                self._used -= taken
                self._changed.notify_all()


class Scheduler:
    def __init__(
        self,
        store: StageStore,
        environment: str,
        progress: Progress,
        *,
        jobs: int,
        reuse: bool,
        names_samples: bool = True,
    ) -> None:
        self.taken: list[Taken] = []
        self.withheld: dict[str, str] = {}  # each failure's message, and one without the sample
        self._store = store
        self._environment = environment
        self._progress = progress
        self._reuse = reuse
        self._names_samples = names_samples
        self._cores = _Cores(jobs)
        self._worker: Worker | None = None
        self._outcomes: dict[str, Outcome] = {}
        self._turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._journals: set[str] = set()
        self._guard = threading.Lock()
        self._task_ids = itertools.count(1)

    def obtain(self, step: Step) -> Outcome | None:
        """Outside `with_worker`, gives none for a step that has to run."""
        key = stage_key(self._environment, step.stage, step.job)
        with self._guard:
            turn = self._turns[key]
        with turn:
            if key not in self._outcomes:
                if self._reuse and (cached := self._store.get(key)):
                    self.taken.append(Taken(step, cached.usage, was_cached=True))
                    self._outcomes[key] = _outcome_of(step, cached)
                elif self._worker:
                    self._outcomes[key] = self._execute(self._worker, step, key)
            return self._outcomes.get(key)

    def with_worker(
        self, worker: AbstractContextManager[Worker], chains: Sequence[Callable[[], _Value]]
    ) -> list[_Value]:
        """Call the chains of steps side by side."""
        # The session ends first, which releases every thread that still waits on it.
        with ThreadPoolExecutor(len(chains)) as pool, worker as self._worker:
            return [future.result() for future in [pool.submit(chain) for chain in chains]]

    def _execute(self, worker: Worker, step: Step, key: str) -> Outcome:
        while True:
            with self._cores.take(step.spread) as processes:
                had_company = self._cores.count > 1
                outcome = self._run_task(worker, step, key, processes)
                if not (isinstance(outcome, Failed) and outcome.kind == "memory" and had_company):
                    return outcome
                self._cores.count = 1
                self._progress.note("Short of memory: going on one job at a time.")

    def _run_task(self, worker: Worker, step: Step, key: str, processes: int) -> Outcome:
        number = next(self._task_ids)
        task = Task(
            id=number,
            stage=step.stage,
            label=step.label,
            job=step.job,
            out=f"out/{number}",
            processes=processes,
        )
        (out := self._store.work / task["out"]).mkdir(parents=True)
        if step.journal:
            journal = stage_key(self._environment, step.stage, step.journal)
            is_stale = not self._reuse and journal not in self._journals
            self._journals.add(journal)
            self._store.lend_journal(digest([journal]), out.with_suffix(JOURNAL_SUFFIX), is_stale)
        try:
            with self._progress.step(step.label) as update:
                event = worker.session.run(task, update)
                worker.require_unchanged_sources()
                self.taken.append(Taken(step, event.get("usage"), was_cached=False))
                if failure := event["failure"]:
                    raise BuildError(self._message(step.stage, failure))
        except BuildError as error:  # raised so that the step is shown as stopped
            assert failure
            self.withheld[str(error)] = _without_the_sample(step.stage, failure)
            if failure["kind"] != "fault":
                return Failed(step.stage, failure["kind"], str(error))
            # It would recur on any host, so the next build need not meet it again.
            remove_tree(out)
            out.mkdir()
            (out / _FAULT_FILE).write_text(json.dumps(str(error)))
        if step.stage in _WITHOUT_SAMPLES and not failure and not event["usage"]["warnings"]:
            (out / NO_SAMPLES_FILE).touch()
        return _outcome_of(step, self._store.put(key, out, event["usage"]))

    def _message(self, stage: StageName, failure: Failure) -> str:
        sample = f" at sample {failure['sample']}" if failure.get("sample") else ""
        if not self._names_samples and (sample or stage == "draw"):
            return _without_the_sample(stage, failure)
        return f"{stage} failed{sample}: {failure['message']}"


def _without_the_sample(stage: StageName, failure: Failure) -> str:
    where = " at a sample" if failure.get("sample") else ""
    if failure["kind"] in _ABOUT_THE_MODEL and stage != "draw":
        return f"{stage} failed{where}: {failure['message']}"
    return (
        f"{stage} {_ENDINGS.get(failure['kind'], 'failed')}{where}. The message may quote a "
        "sample, so only a build at a terminal shows it."
    )


def _outcome_of(step: Step, result: StageResult[Any]) -> Outcome:
    if _FAULT_FILE in result.hashes:
        return Failed(step.stage, "fault", json.loads(result.path(_FAULT_FILE).read_bytes()))
    return result
