"""Give a runner the calls of each sample, and keep its answers. Nothing is judged here."""

import gc
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from toolchain.protocol import DEVICE_CALLS_FILE, answers_file
from toolchain.protocol.jobs import OnTheGraph, Plan, RunJob, Sample
from toolchain.protocol.results import RunResult
from toolchain.worker.core.calls import Call
from toolchain.worker.core.determinism import pin_torch
from toolchain.worker.core.errors import DOES_NOT_LOAD, DOES_NOT_RUN, backend_faults
from toolchain.worker.core.trees import save_tree
from toolchain.worker.driving.free_run import Performer
from toolchain.worker.driving.runs import Evaluation, Scripted
from toolchain.worker.export.stored import Exported
from toolchain.worker.passes.applying import Quantizing
from toolchain.worker.process.context import Context
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.runners import Runner
from toolchain.worker.runners.device import read_answers, write_calls
from toolchain.worker.runners.graph import MethodsRunner
from toolchain.worker.runners.with_a_cache import WithACache
from toolchain.worker.stages.set_up import backend_named, set_up_backend


def run(job: RunJob, context: Context) -> RunResult:
    pin_torch()
    script, samples, runner = job["script"], job["samples"], job["runner"]
    evaluation, keeps_state = Evaluation(script, samples, context), script["traced"]["keeps_state"]
    graph = _quantized_graph(runner, context) if runner["kind"] == "graph" else None

    def answer(share: Sequence[Sample]) -> Iterator[bool]:
        with ExitStack() as stack:
            performer = Performer(script, context)
            perform = (
                partial(performer.perform, graph, shows=False)
                if graph
                else _performing(job, performer, context, stack)
            )
            for sample in evaluation.each(share):
                save_tree(performed := perform(sample), context.out / answers_file(sample.number))
                yield "result" not in performed

    if runner["kind"] == "device" and not runner["answers"]:
        with (context.out / DEVICE_CALLS_FILE).open("wb") as stream:
            runs = (run for it in evaluation.each(samples) for run in it.runs)
            is_held = bool(script["traced"].get("app_holds_the_cache"))
            write_calls(runs, keeps_state, stream, app_holds_the_cache=is_held)
        return RunResult(without_a_result=0)
    # Without a sample, the file is still loaded.
    return RunResult(without_a_result=sum(fan_out(answer, samples, context)))


def _quantized_graph(runner: OnTheGraph, context: Context) -> Runner:
    plan: Plan = json.loads((context.work / runner["plan"]).read_text())
    backend, graphs = set_up_backend(plan["backend"], runner["sdk"]), runner["graphs"]
    methods = Exported(graphs, context.work).methods()
    gc.collect()  # so that the float weights can go once they are rounded
    quantized = Quantizing(methods, backend, plan).observe().calibrate().convert()
    return MethodsRunner(quantized.methods, graphs["onednn"]).shared_by_forks()


def _performing(
    job: RunJob, performer: Performer, context: Context, stack: ExitStack
) -> Callable[[Scripted], dict[str, Any]]:
    runner = job["runner"]
    if runner["kind"] == "device":
        stream = stack.enter_context((context.work / str(runner["answers"])).open("rb"))
        return lambda it: performer.from_answers(read_answers(it.runs, stream), None, it)
    assert runner["kind"] == "host"
    with backend_faults(DOES_NOT_LOAD):
        loaded = backend_named(runner["backend"]).runner(context.work / runner["pte"])
    guarded = _Guarded(loaded, (traced := job["script"]["traced"])["keeps_state"])
    if traced.get("app_holds_the_cache"):
        return partial(performer.perform, WithACache(guarded, loaded.empty_cache()))
    return partial(performer.perform, guarded)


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
