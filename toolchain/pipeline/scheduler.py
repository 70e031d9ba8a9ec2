"""Giving each stage's result once: from the store, or from the worker when a core is free."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

from toolchain.executors.base import Executor, Launch
from toolchain.executors.session import Session, open_session
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.stage_store import StageResult, StageStore, stage_key
from toolchain.protocol import Event, Failure, Job, Limits, Stage, Task, Usage

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Step:
    stage: Stage
    label: str
    job: Job
    is_divisible: bool = False  # its samples can be spread over cores


class NotCached(Exception):
    """The step has to run, and the worker has not been started."""

    def __init__(self, step: Step) -> None:
        super().__init__(step.label)
        self.step = step


class StageFailed(Exception):
    def __init__(self, step: Step, failure: Failure) -> None:
        sample = f" at sample {failure['sample']}" if failure.get("sample") else ""
        super().__init__(f"{step.stage} failed{sample}: {failure['message']}")
        self.blames_recipe = failure["kind"] == "recipe"
        self.lacked_memory = failure["kind"] == "memory"


class _Cores:
    def __init__(self, count: int) -> None:
        self.count = count
        self._used = 0
        self._changed = threading.Condition()

    @contextmanager
    def take(self, all_free: bool) -> Iterator[int]:
        with self._changed:
            self._changed.wait_for(lambda: self._used < self.count)
            taken = self.count - self._used if all_free else 1
            self._used += taken
        try:
            yield taken
        finally:
            with self._changed:
                self._used -= taken
                self._changed.notify_all()


class StageRunner:
    def __init__(self, inputs: Inputs, store: StageStore, *, jobs: int, reuse: bool) -> None:
        self.inputs = inputs
        self.store = store
        self.log: list[tuple[Step, Usage | None, bool]] = []  # and whether it was cached
        self._reuse = reuse
        self._environment = inputs.lock.environment.digest
        self._cores = _Cores(jobs)
        self._session: Session | None = None
        self._outcomes: dict[str, StageResult | StageFailed] = {}
        self._turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._guard = threading.Lock()
        self._task_ids = itertools.count(1)

    @property
    def work(self) -> Path:
        return self.store.work

    def result(self, step: Step) -> StageResult:
        key = stage_key(self._environment, step.stage, step.job)
        with self._guard:
            turn = self._turns[key]
        with turn:
            if key not in self._outcomes:
                cached = self.store.get(key) if self._reuse else None
                if cached:
                    self.log.append((step, cached.usage, True))
                self._outcomes[key] = cached or self._execute(step, key)
        if isinstance(outcome := self._outcomes[key], StageFailed):
            raise outcome
        return outcome

    def run_all(
        self, chains: Sequence[Callable[[], _Value]], executor: Executor, roles: Sequence[str]
    ) -> list[_Value]:
        """Call each chain of steps. Only a step that is not cached starts the worker."""
        with suppress(NotCached):
            return [chain() for chain in chains]
        inputs, limits = self.inputs, self.inputs.recipe.limits
        inputs.require_cached(roles, executor.is_ready(inputs.lock.environment, inputs.store.cache))
        # A bad source shows at once, yet nothing is unpacked while the image needs twice its size.
        for role in roles:
            inputs.download(role)
        installer = inputs.installer(self.work)
        executor.prepare(installer)
        launch = Launch(
            self.work, inputs.lay_out(roles, self.work), cast(Limits, limits.model_dump())
        )
        # The session ends first, which releases every thread that still waits on it.
        with (
            ThreadPoolExecutor(len(chains)) as pool,
            open_session(executor, installer, launch) as self._session,
        ):
            return [future.result() for future in [pool.submit(chain) for chain in chains]]

    def _execute(self, step: Step, key: str) -> StageResult | StageFailed:
        if self._session is None:
            raise NotCached(step)
        while True:
            with self._cores.take(step.is_divisible) as processes:
                had_company = self._cores.count > 1
                try:
                    out, event = self._run_task(self._session, step, processes)
                except StageFailed as failed:
                    if not (failed.lacked_memory and had_company):
                        return failed
                    self._cores.count = 1
                    self.inputs.store.progress.note("Short of memory: going on one job at a time.")
                    continue
            return self.store.put(key, out, event["usage"])

    def _run_task(self, session: Session, step: Step, processes: int) -> tuple[Path, Event]:
        number = next(self._task_ids)
        out = f"out/{number}"
        task = Task(
            id=number,
            stage=step.stage,
            label=step.label,
            job=step.job,
            out=out,
            processes=processes,
        )
        (self.work / out).mkdir(parents=True)
        with self.inputs.store.progress.step(step.label) as update:
            event = session.run(task, update)
            self.log.append((step, event.get("usage"), False))
            if failure := event["failure"]:
                raise StageFailed(step, failure)
        return self.work / out, event
