"""Preparing a graph for a backend, and moving its ranges in and out of the observers."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import MinMaxObserver, PerChannelMinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from toolchain.protocol.jobs import Calibrated, Quantization
from toolchain.protocol.results import Repair
from toolchain.worker.backends.base import Backend
from toolchain.worker.calls import qualified
from toolchain.worker.graph.export import Methods
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.repairs.biases import widen_saturating_weights
from toolchain.worker.graph.static_values import constant_value
from toolchain.worker.process.work_folder import WorkFolder


@dataclass
class Prepared:
    methods: Methods
    repairs: list[Repair]

    def range_observers(self) -> dict[str, Any]:
        """The per-tensor observers, under the name of the first node that each one watches."""
        named: dict[str, Any] = {}
        seen: set[int] = set()
        for method, program in self.methods.items():
            for node, observer in observer_calls(program.module):
                if has_range(observer) and id(observer) not in seen:
                    seen.add(id(observer))
                    watched = node.args[0]
                    while watched.op == "call_module":
                        watched = watched.args[0]
                    name = qualified(method, watched.name)
                    while name in named:
                        name += "'"
                    named[name] = observer
        return named


def observer_calls(module: GraphModule) -> Iterator[tuple[Node, Any]]:
    for node in module.graph.find_nodes(op="call_module"):
        observer = module.get_submodule(node.target)
        if hasattr(observer, "calculate_qparams"):
            yield node, observer


def has_range(observer: Any) -> bool:
    return hasattr(observer, "min_val") and not isinstance(observer, PerChannelMinMaxObserver)


def prepare(
    methods: Methods, backend: Backend, options: Quantization, observer: Any, soc: str | None
) -> Prepared:
    """Changes the modules of `methods`."""
    if options["kind"] == "float":
        return Prepared(methods, [])
    overrides, prepared = Overrides(options["overrides"]), Prepared({}, [])
    for name, program in methods.items():
        prepared.repairs += backend.repair(program.module, options)
        module = prepare_pt2e(program.module, backend.quantizer(options, observer, overrides, soc))
        backend.adjust_observers(module, options)
        prepared.methods[name] = replace(program, module=module)
    overrides.require_all_used([it.module for it in prepared.methods.values()])
    return prepared


def restore(
    methods: Methods, backend: Backend, calibrated: Calibrated, soc: str | None, work: WorkFolder
) -> Prepared:
    """The prepared graph with its calibration in place, ready to convert."""
    # Whichever observer found a range, a min-max observer that holds it gives the same scale.
    prepared = prepare(methods, backend, calibrated["graph"]["quantization"], MinMaxObserver, soc)
    if calibrated["ranges"]:
        ranges = json.loads((work / calibrated["ranges"]).read_text())
        for name, observer in prepared.range_observers().items():
            observer.min_val, observer.max_val = (torch.tensor(end) for end in ranges[name])
    with torch.no_grad():
        for module in (it.module for it in prepared.methods.values()):
            for node, observer in observer_calls(module):
                if isinstance(observer, PerChannelMinMaxObserver):
                    observer(constant_value(module, node.args[0]))
            if calibrated["repair_biases"]:
                prepared.repairs += widen_saturating_weights(module)
    return prepared


def convert(prepared: Prepared) -> Methods:
    """Changes the modules of `prepared`."""
    return {
        name: replace(it, module=convert_pt2e(it.module)) if any(observer_calls(it.module)) else it
        for name, it in prepared.methods.items()
    }
