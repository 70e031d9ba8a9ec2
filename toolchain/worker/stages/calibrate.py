"""Find each activation's range, one sample at a time.

Helpers run the graph and note the minimum and maximum at every observer call. Replaying those
through the real observers, in sample order and then call order, gives the bits that one process
would. (Folding each observer by itself does not: a concat's observer overwrites its inputs'.)
"""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node
from torchao.quantization.pt2e import HistogramObserver, MinMaxObserver, MovingAverageMinMaxObserver

from toolchain.protocol import RANGES_FILE
from toolchain.protocol.jobs import CalibrateJob, Sample
from toolchain.worker.calls import Call
from toolchain.worker.data.samples import Samples
from toolchain.worker.errors import InputError
from toolchain.worker.graph.export import modules_of
from toolchain.worker.graph.kernels import min_and_max
from toolchain.worker.graph.nodes import described, keeps_state
from toolchain.worker.graph.quantize import Prepared, has_range, observer_calls, prepare
from toolchain.worker.process.context import Context
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.runners.graph import GraphRunner
from toolchain.worker.stages.set_up import backend_and_model

OBSERVERS = {
    "min-max": MinMaxObserver,
    "moving-average": MovingAverageMinMaxObserver,
    "histogram": HistogramObserver,
}


Noted = list[tuple[int, list[float]]]  # which observer call saw which ends


def run(job: CalibrateJob, context: Context) -> None:
    options = job["graph"]["quantization"]
    observer = OBSERVERS[options["observer"] or "min-max"]
    backend, exported = backend_and_model(job["graph"], context.work)
    prepared = prepare(exported.methods, backend, options, observer, None)
    observers = {
        node: it
        for program in prepared.methods.values()
        for node, it in observer_calls(program.module)
        if has_range(it)
    }
    if observer is HistogramObserver:
        _observe_whole_tensors(job, context, prepared, observers)
    else:
        _record_and_replay(job, context, prepared, observers)
    ranges = {name: _range_of(it) for name, it in prepared.range_observers().items()}
    (context.out / RANGES_FILE).write_text(json.dumps(ranges, indent=0) + "\n")


def _record_and_replay(
    job: CalibrateJob, context: Context, prepared: Prepared, observers: dict[Node, Any]
) -> None:
    numbers, in_order = {node: n for n, node in enumerate(observers)}, list(observers.values())
    noted: Noted = []

    def note(node: Node, tensor: torch.Tensor) -> None:
        if node in observers and (ends := _finite_ends(node, tensor)):
            noted.append((numbers[node], ends))

    modules = modules_of(prepared.methods)
    runner = GraphRunner(modules, job["graph"]["onednn"], note)

    def record(samples: Sequence[Sample]) -> Iterator[Noted]:
        for loaded in Samples(job["data"], job["graph"]["seed"], context).each(samples):
            noted.clear()
            for call in loaded.calls:
                runner.answer(call)
            yield noted

    # A model that updates its own buffers has to see the samples in order.
    if any(map(keeps_state, modules.values())):
        context = replace(context, processes=1)
    if context.processes > 2:  # so that the helpers share one packed copy of the weights
        for name, program in prepared.methods.items():
            runner.answer(Call(name, program.example))
    for done, seen in enumerate(fan_out(record, job["samples"], context), 1):
        for number, ends in seen:
            in_order[number](torch.tensor(ends))
        context.messenger.progress(done, len(job["samples"]))


def _observe_whole_tensors(
    job: CalibrateJob, context: Context, prepared: Prepared, observers: dict[Node, Any]
) -> None:
    """A histogram needs every value, and the order in which it gets them."""

    def show(node: Node, tensor: torch.Tensor) -> None:
        if node in observers and _finite_ends(node, tensor):
            observers[node](tensor.contiguous())

    runner = GraphRunner(modules_of(prepared.methods), job["graph"]["onednn"], show)
    samples = Samples(job["data"], job["graph"]["seed"], context)
    for done, loaded in enumerate(samples.each(job["samples"]), 1):
        for call in loaded.calls:
            runner.answer(call)
        context.messenger.progress(done, len(job["samples"]))


def _finite_ends(node: Node, tensor: torch.Tensor) -> list[float] | None:
    ends = min_and_max(tensor)
    if ends and not all(map(math.isfinite, ends)):
        source = node.args[0]
        raise InputError(
            "the float model gives NaN or Inf, which has no quantized form. Check the weights and "
            f"the inputs, or use a float precision. It comes from {described(source)}"
        )
    return ends


def _range_of(observer: Any) -> list[float]:
    ends = (observer.min_val, observer.max_val)
    if ends[0] > ends[1]:  # it only ever saw empty tensors
        return [0.0, 0.0]
    if isinstance(observer, HistogramObserver):
        ends = observer._non_linear_param_search()
    return [float(end) + 0.0 for end in ends]  # adding zero turns -0.0 into 0.0
