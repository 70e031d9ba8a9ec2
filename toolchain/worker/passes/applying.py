"""Preparing a graph for a backend, and moving its ranges in and out of the observers."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torchao.quantization.pt2e import MinMaxObserver, PerChannelMinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from toolchain.protocol.jobs import Calibrated, Quantization
from toolchain.protocol.results import Repair
from toolchain.worker.backends.base import Backend
from toolchain.worker.core.calls import qualified
from toolchain.worker.core.errors import backend_faults
from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.graph.observers import has_range, observer_calls, watched
from toolchain.worker.graph.on_cpu import hide
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.program import Methods, modules_of
from toolchain.worker.graph.static_values import constant_value
from toolchain.worker.passes.biases import widen_saturating_weights
from toolchain.worker.passes.parts import Apart, keep_parts_apart
from toolchain.worker.passes.saturation import cut_ranges_at_saturation

SENSITIVITY = "sensitivity of "  # stored among the ranges, as [0, value]
APART = "parts of "  # stored among the ranges too
_CANNOT_QUANTIZE = "the backend cannot quantize the model"


@dataclass
class Prepared:
    methods: Methods
    backend: Backend
    options: Quantization
    repairs: list[Repair]
    sensitivities: dict[str, float] = field(default_factory=dict)

    def range_observers(self) -> dict[str, Any]:
        """The per-tensor observers, under the name of the first node that each one watches."""
        named: dict[str, Any] = {}
        seen: set[int] = set()
        for method, program in self.methods.items():
            for node, observer in observer_calls(program.module):
                if has_range(observer) and id(observer) not in seen:
                    seen.add(id(observer))
                    name = qualified(method, watched(node).name)
                    while name in named:
                        name += "'"
                    named[name] = observer
        return named


def prepare(
    methods: Methods,
    backend: Backend,
    options: Quantization,
    observer: Any,
    soc: str | None,
    apart: Apart | None = None,
) -> Prepared:
    """Changes the modules of `methods`."""
    prepared = annotate(methods, backend, options, observer, soc, apart)
    if not options["on_cpu"]:  # the build that found those ops has checked, and saw all the ops
        Overrides(options["overrides"]).require_all_used(
            list(modules_of(prepared.methods).values())
        )
    return prepared


def annotate(
    methods: Methods,
    backend: Backend,
    options: Quantization,
    observer: Any,
    soc: str | None,
    apart: Apart | None = None,
) -> Prepared:
    overrides, prepared = Overrides(options["overrides"]), Prepared({}, backend, options, [])
    for name, program in methods.items():
        module = program.module
        for node in module.graph.nodes:
            if qualified(name, node.name) in options["on_cpu"]:
                hide(node)
        repairs = backend.repair(program, options)
        if "parts" in options["repairs"]:
            names = {qualified(name, node.name): node.name for node in module.graph.nodes}
            own = {names[node]: it for node, it in (apart or {}).items() if node in names}
            repairs += keep_parts_apart(module, own, backend)
        if repairs or options["on_cpu"]:
            module.recompile()
        if options["kind"] != "float":
            with backend_faults(_CANNOT_QUANTIZE):
                if quantizer := backend.quantizer(options, observer, overrides, soc):
                    module = prepare_pt2e(module, quantizer)
            backend.adjust_observers(module, options)
        prepared.methods[name] = replace(program, module=module)
        prepared.repairs += repairs
    return prepared


def restore(
    methods: Methods, backend: Backend, calibrated: Calibrated, soc: str | None, work: WorkFolder
) -> Prepared:
    """The prepared graph with its calibration in place, ready to convert."""
    ranges = json.loads((work / calibrated["ranges"]).read_text()) if calibrated["ranges"] else {}
    apart = {name.removeprefix(APART): it for name, it in ranges.items() if name.startswith(APART)}
    # Whichever observer found a range, a min-max observer that holds it gives the same scale.
    options = calibrated["graph"]["quantization"]
    prepared = prepare(methods, backend, options, MinMaxObserver, soc, apart)
    if calibrated["ranges"]:
        for name, observer in prepared.range_observers().items():
            observer.min_val, observer.max_val = (torch.tensor(end) for end in ranges[name])
        measured = (it for it in ranges if it.startswith(SENSITIVITY))
        prepared.sensitivities = {it.removeprefix(SENSITIVITY): ranges[it][1] for it in measured}
    finish_calibration(prepared, calibrated["repair_biases"])
    return prepared


def finish_calibration(prepared: Prepared, repair_biases: bool) -> None:
    """Once the activations have their ranges."""
    with torch.no_grad():
        for module in (it.module for it in prepared.methods.values()):
            for node, observer in observer_calls(module):
                if isinstance(observer, PerChannelMinMaxObserver):
                    observer(constant_value(module, node.args[0]))
            if "saturation" in prepared.options["repairs"]:
                cut_ranges_at_saturation(module)
            if repair_biases:
                prepared.repairs += widen_saturating_weights(module)


def convert(prepared: Prepared) -> Methods:
    """Changes the modules of `prepared`, and adds to its repairs."""
    converted = dict(prepared.methods)
    for name, program in converted.items():
        if any(observer_calls(program.module)):
            with backend_faults(_CANNOT_QUANTIZE):
                module = convert_pt2e(program.module)
            if repairs := prepared.backend.repair_converted(module, prepared.options):
                prepared.repairs += repairs
                module.recompile()
            converted[name] = replace(program, module=module)
    with backend_faults(_CANNOT_QUANTIZE):
        backend, sensitivities = prepared.backend, prepared.sensitivities
        converted, repairs = backend.round_weights(converted, prepared.options, sensitivities)
    prepared.repairs += repairs
    return converted
