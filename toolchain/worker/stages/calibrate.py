"""Find each activation's range, one sample at a time.

Helpers run the graph and note the minimum and maximum at every observer call. Replaying those
through the real observers, in sample order and then call order, gives the bits that one process
would. (Folding each observer by itself does not: a concat's observer overwrites its inputs'.)
"""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node
from torchao.quantization.pt2e import HistogramObserver, MinMaxObserver, MovingAverageMinMaxObserver

from toolchain.protocol import RANGES_FILE, CalibrateJob, Result, Sample
from toolchain.worker.data.samples import Samples
from toolchain.worker.errors import InputError
from toolchain.worker.graph.export import module_of
from toolchain.worker.graph.kernels import PinnedInterpreter, min_and_max
from toolchain.worker.graph.quantize import Prepared, export_for, has_range, prepare
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.process.task import Context

OBSERVERS = {
    "min-max": MinMaxObserver,
    "moving-average": MovingAverageMinMaxObserver,
    "histogram": HistogramObserver,
}


def run(job: CalibrateJob, context: Context) -> Result:
    graph = job["graph"]
    observer = OBSERVERS[graph["quantization"]["observer"] or "min-max"]
    prepared = prepare(export_for(graph), graph, observer, None)
    observers = {node: it for node, it in prepared.observer_calls() if has_range(it)}
    if observer is HistogramObserver:
        _observe_whole_tensors(job, context, prepared, observers)
    else:
        _record_and_replay(job, context, prepared, observers)
    ranges = {name: _range_of(it) for name, it in prepared.range_observers().items()}
    (context.out / RANGES_FILE).write_text(json.dumps(ranges, indent=0) + "\n")
    return {"observers": len(ranges)}


def _record_and_replay(
    job: CalibrateJob, context: Context, prepared: Prepared, observers: dict[Node, Any]
) -> None:
    noted: list[list[float] | None] = []

    def note(node: Node, tensor: torch.Tensor) -> None:
        if node in observers:
            noted.append(_finite_ends(node, tensor))

    interpreter = PinnedInterpreter(prepared.module, job["graph"]["onednn"], note)

    def record(samples: Sequence[Sample]) -> Iterator[list[list[float] | None]]:
        for loaded in Samples(job["data"], job["graph"]["seed"], context).each(samples):
            noted.clear()
            interpreter.outputs(loaded.inputs)
            yield noted

    # A model that updates its own buffers has to see the samples in order.
    count = 1 if _keeps_state(prepared) else context.processes
    if count > 2:  # so that the helpers share one packed copy of the weights
        interpreter.outputs(prepared.exported.example)
    for done, calls in enumerate(fan_out(record, job["samples"], count, context.reporter), 1):
        for observer, ends in zip(observers.values(), calls, strict=True):
            if ends is not None:
                observer(torch.tensor(ends))
        context.reporter.progress(done, len(job["samples"]))


def _keeps_state(prepared: Prepared) -> bool:
    def reaches_a_buffer(node: Node) -> bool:
        aliases = node.op == "call_module" or _aliases_its_input(node)
        return node.op == "get_attr" or (aliases and reaches_a_buffer(node.all_input_nodes[0]))

    return any(
        _aliases_its_input(node) and node.target._schema.is_mutable and reaches_a_buffer(node)
        for node in prepared.module.graph.nodes
    )


def _aliases_its_input(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return bool(schema and schema.arguments and schema.arguments[0].alias_info)


def _observe_whole_tensors(
    job: CalibrateJob, context: Context, prepared: Prepared, observers: dict[Node, Any]
) -> None:
    """A histogram needs every value, and the order in which it gets them."""

    def show(node: Node, tensor: torch.Tensor) -> None:
        if node in observers and _finite_ends(node, tensor):
            observers[node](tensor.contiguous())

    for observer in observers.values():
        if hasattr(observer, "input_observers"):
            # QNN's concat observer would move its inputs' ends without moving their bins.
            observer.input_observers = [torch.nn.Module()]
    interpreter = PinnedInterpreter(prepared.module, job["graph"]["onednn"], show)
    samples = Samples(job["data"], job["graph"]["seed"], context)
    for done, loaded in enumerate(samples.each(job["samples"]), 1):
        interpreter.outputs(loaded.inputs)
        context.reporter.progress(done, len(job["samples"]))


def _finite_ends(node: Node, tensor: torch.Tensor) -> list[float] | None:
    ends = min_and_max(tensor)
    if ends and not all(map(math.isfinite, ends)):
        source = node.args[0]
        raise InputError(
            f"{source.name} (in {module_of(source) or 'the model'}) gives NaN or Inf, which has "
            "no quantized form. Check the weights and the inputs, or use a float precision."
        )
    return ends


def _range_of(observer: Any) -> list[float]:
    ends = (observer.min_val, observer.max_val)
    if ends[0] > ends[1]:  # it only ever saw empty tensors
        return [0.0, 0.0]
    if isinstance(observer, HistogramObserver):
        ends = observer._non_linear_param_search()
    return [float(end) + 0.0 for end in ends]  # adding zero turns -0.0 into 0.0
