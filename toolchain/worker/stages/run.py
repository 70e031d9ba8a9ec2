"""Load a file, give it the calls of each sample, and keep its answers. Nothing is judged here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from toolchain.protocol import answers_file
from toolchain.protocol.jobs import RunJob, Sample
from toolchain.protocol.results import RunResult
from toolchain.worker.backends.base import Backend
from toolchain.worker.core.calls import Call
from toolchain.worker.core.determinism import pin_torch
from toolchain.worker.core.errors import DOES_NOT_LOAD, DOES_NOT_RUN, backend_faults
from toolchain.worker.core.trees import save_tree
from toolchain.worker.core.user_code import find
from toolchain.worker.data.samples import Samples
from toolchain.worker.driving.free_run import Performer
from toolchain.worker.driving.runs import Evaluation
from toolchain.worker.process.context import Context
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.runners import Runner


def run(job: RunJob, context: Context) -> RunResult:
    pin_torch()
    backend: Backend = find(job["backend"]["code"], context.work)

    script, keeps_state = job.get("script"), job.get("keeps_state", False)
    evaluation = Evaluation(job["samples"], script, job.get("in_a_row", []), context.work)

    def load() -> Runner:
        with backend_faults(DOES_NOT_LOAD):
            return _Guarded(backend.runner(context.work / job["pte"]), keeps_state)

    def answer(share: Sequence[Sample]) -> Iterator[None]:
        runner, samples = load(), Samples(job["data"], job["seed"], context)
        performer = Performer(script, job["seed"], context)
        for sample, scripted in zip(share, evaluation.each(samples, share), strict=True):
            performance = performer.perform(runner, scripted, sample["index"])
            save_tree(performance, context.out / answers_file(sample["index"]))
            yield None

    if job["samples"]:
        for done, _ in enumerate(fan_out(answer, job["samples"], context), 1):
            context.messenger.progress(done, len(job["samples"]))
    else:
        load()
    return RunResult(answered=len(job["samples"]))


@dataclass
class _Guarded:
    """Blames the backend for what the file throws, and loads it again only where that matters."""

    runner: Runner
    keeps_state: bool
    is_fresh: bool = True

    def reset(self) -> None:
        if self.keeps_state and not self.is_fresh:
            with backend_faults(DOES_NOT_LOAD):
                self.runner.reset()
        self.is_fresh = True

    def answer(self, call: Call) -> list[torch.Tensor]:
        self.is_fresh = False
        with backend_faults(DOES_NOT_RUN):
            return self.runner.answer(call)
