"""Preparing a graph for a backend, and moving its ranges in and out of the observers."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import MinMaxObserver, PerChannelMinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from toolchain.protocol import Calibrated, Graph
from toolchain.worker.backends import BACKENDS
from toolchain.worker.determinism import pin_torch
from toolchain.worker.graph.export import Exported, export_model
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.repairs.biases import widen_saturating_weights
from toolchain.worker.graph.static_values import constant_value
from toolchain.worker.process.messages import WORK
from toolchain.worker.speedups import apply_speedups

FLOAT_PRECISIONS = ("fp16", "fp32")


@dataclass
class Prepared:
    exported: Exported
    module: GraphModule
    repairs: list[dict[str, Any]] = field(default_factory=list)

    def observer_calls(self) -> Iterator[tuple[Node, Any]]:
        for node in self.module.graph.find_nodes(op="call_module"):
            observer = self.module.get_submodule(node.target)
            if hasattr(observer, "calculate_qparams"):
                yield node, observer

    def range_observers(self) -> dict[str, Any]:
        """The per-tensor observers, under the name of the first node that each one watches."""
        named: dict[str, Any] = {}
        seen: set[int] = set()
        for node, observer in self.observer_calls():
            if has_range(observer) and id(observer) not in seen:
                seen.add(id(observer))
                watched = node.args[0]
                while watched.op == "call_module":
                    watched = watched.args[0]
                name = watched.name
                while name in named:
                    name += "'"
                named[name] = observer
        return named


def has_range(observer: Any) -> bool:
    return hasattr(observer, "min_val") and not isinstance(observer, PerChannelMinMaxObserver)


def export_for(graph: Graph) -> Exported:
    pin_torch()
    apply_speedups()
    BACKENDS[graph["quantization"]["backend"]].set_up(graph)
    return export_model(graph)


def prepare(exported: Exported, graph: Graph, observer: Any, soc: str | None) -> Prepared:
    """Changes `exported.module`."""
    options = graph["quantization"]
    if options["precision"] in FLOAT_PRECISIONS:
        return Prepared(exported, exported.module)
    overrides = Overrides(options["overrides"])
    backend = BACKENDS[options["backend"]]
    repairs = backend.repair(exported.module, options)
    module = prepare_pt2e(exported.module, backend.quantizer(options, observer, overrides, soc))
    overrides.require_all_used(module)
    return Prepared(exported, module, repairs)


def restore(exported: Exported, calibrated: Calibrated, soc: str | None) -> Prepared:
    """The prepared graph with its calibration in place, ready to convert."""
    # Whichever observer found a range, a min-max observer that holds it gives the same scale.
    prepared = prepare(exported, calibrated["graph"], MinMaxObserver, soc)
    if calibrated["ranges"]:
        ranges = json.loads((WORK / calibrated["ranges"]).read_text())
        for name, observer in prepared.range_observers().items():
            observer.min_val, observer.max_val = (torch.tensor(end) for end in ranges[name])
    with torch.no_grad():
        for node, observer in prepared.observer_calls():
            if isinstance(observer, PerChannelMinMaxObserver):
                observer(constant_value(prepared.module, node.args[0]))
        if calibrated["repair_biases"]:
            prepared.repairs += widen_saturating_weights(prepared.module)
    return prepared


def convert(prepared: Prepared) -> GraphModule:
    """Changes `prepared.module`."""
    is_quantized = next(prepared.observer_calls(), None) is not None
    return convert_pt2e(prepared.module) if is_quantized else prepared.module
