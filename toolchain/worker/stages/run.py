"""Give a runner the calls of each sample, and keep its answers. Nothing is judged here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from toolchain.protocol import DEVICE_CALLS_FILE, answers_file
from toolchain.protocol.jobs import OnADevice, OnTheHost, RunJob, Sample
from toolchain.protocol.results import RunResult
from toolchain.worker.core.calls import Call
from toolchain.worker.core.determinism import pin_torch
from toolchain.worker.core.errors import DOES_NOT_LOAD, DOES_NOT_RUN, backend_faults
from toolchain.worker.core.trees import save_tree
from toolchain.worker.driving.free_run import Performer
from toolchain.worker.driving.runs import Evaluation, Scripted
from toolchain.worker.process.context import Context
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.runners import Runner
from toolchain.worker.runners.device import read_answers, write_calls
from toolchain.worker.stages.set_up import backend_named

Performances = Iterator[tuple[Scripted, dict[str, Any]]]


def run(job: RunJob, context: Context) -> RunResult:
    pin_torch()
    evaluation, runner = Evaluation(job["script"], job["samples"], context), job["runner"]

    def answer(share: Sequence[Sample]) -> Iterator[bool]:
        for sample, performed in _RUNNERS[runner["kind"]](
            runner, job, evaluation.each(share), context
        ):
            save_tree(performed, context.out / answers_file(sample.number))
            yield "result" not in performed

    if runner["kind"] == "device" and not runner["answers"]:
        runs = (run for it in evaluation.each(job["samples"]) for run in it.runs)
        with (context.out / DEVICE_CALLS_FILE).open("wb") as stream:
            write_calls(runs, job["script"]["traced"]["keeps_state"], stream)
        return RunResult(without_a_result=0)
    if not job["samples"]:
        return RunResult(without_a_result=sum(answer([])))
    without_a_result = 0
    for done, lacks_one in enumerate(fan_out(answer, job["samples"], context), 1):
        without_a_result += lacks_one
        context.messenger.progress(done, len(job["samples"]))
    return RunResult(without_a_result=without_a_result)


def _on_the_host(
    host: OnTheHost, job: RunJob, samples: Iterator[Scripted], context: Context
) -> Performances:
    """The file is loaded even if there is no sample."""
    with backend_faults(DOES_NOT_LOAD):
        loaded = backend_named(host["backend"]).runner(context.work / host["pte"])
    runner = _Guarded(loaded, job["script"]["traced"]["keeps_state"])
    performer = Performer(job["script"], context)
    return ((it, performer.perform(runner, it)) for it in samples)


def _on_a_device(
    device: OnADevice, job: RunJob, samples: Iterator[Scripted], context: Context
) -> Performances:
    performer = Performer(job["script"], context)
    with (context.work / str(device["answers"])).open("rb") as stream:
        for it in samples:
            yield it, performer.from_answers(read_answers(it.runs, stream), None, it)


_RUNNERS: dict[str, Any] = {"host": _on_the_host, "device": _on_a_device}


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
