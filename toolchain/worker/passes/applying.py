"""Taking the methods through a plan's passes and a backend's quantizer."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import torch
from torchao.quantization.pt2e import MinMaxObserver, PerChannelMinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from toolchain.catalog.backends import BACKENDS
from toolchain.protocol.jobs import Plan
from toolchain.protocol.results import Repair
from toolchain.worker.core.calls import qualified
from toolchain.worker.core.errors import backend_faults
from toolchain.worker.graph.observers import observer_calls, stop_observing_integers
from toolchain.worker.graph.on_cpu import hide
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.program import Methods, Program
from toolchain.worker.graph.static_values import constant_value
from toolchain.worker.passes.base import Pass, Use

if TYPE_CHECKING:
    from toolchain.worker.backends.base import Backend

_CANNOT_QUANTIZE = "the backend cannot quantize the model"


def passes_of(plan: Plan, backend: "Backend", method: str = "") -> Iterator[tuple[Pass, Use]]:
    modules = {it.name: it.module for it in BACKENDS[plan["backend"]].passes}
    for it in plan["passes"]:
        findings = {each["name"]: each.get("found") for each in plan["passes"]}
        use = Use(backend, plan["quantization"], it["options"], it.get("found"), findings, method)
        yield import_module(f"toolchain.worker.{modules[it['name']]}").PASS, use


@dataclass
class Quantizing:
    """`observe`, `calibrate` and `convert` change the methods' modules, in that order."""

    methods: Methods
    backend: "Backend"
    plan: Plan
    repairs: list[Repair] = field(default_factory=list)

    def hooks(self, moment: str, method: str = "") -> Iterator[tuple[Any, Use]]:
        passes = passes_of(self.plan, self.backend, method)
        return ((hook, use) for it, use in passes if (hook := getattr(it, moment)))

    def _change(self, moment: str, method: str) -> None:
        program = self.methods[method]
        repairs = [
            it for hook, use in self.hooks(moment, method) for it in hook(program, use) or ()
        ]
        if repairs:
            self.repairs += repairs
            program.module.recompile()

    def repair(self, name: str) -> Program:
        """The part of `observe` that leaves the method in float."""
        program, on_cpu = self.methods[name], self.plan["quantization"]["on_cpu"]
        for node in [it for it in program.module.graph.nodes if qualified(name, it.name) in on_cpu]:
            hide(node)
            program.module.recompile()
        self._change("on_float", name)
        return program

    def overrides(self, name: str) -> Overrides:
        chosen = (it for hook, use in self.hooks("precisions", name) for it in hook(use).items())
        return Overrides(self.plan["quantization"]["overrides"], dict(chosen))

    def observe(self, observer: Any = MinMaxObserver, soc: str | None = None) -> "Quantizing":
        """Whichever observer found a range, a min-max observer that holds it gives its scale."""
        quantization = self.plan["quantization"]
        for name in self.methods:
            program, overrides = self.repair(name), self.overrides(name)
            if quantization["kind"] == "float":
                continue
            with backend_faults(_CANNOT_QUANTIZE):
                if quantizer := self.backend.quantizer(quantization, observer, overrides, soc):
                    observed = prepare_pt2e(program.module, quantizer)
                    self.methods[name] = replace(program, module=observed)
            stop_observing_integers(self.methods[name].module)
            self._change("on_observed", name)
        return self

    @torch.no_grad()
    def calibrate(self) -> "Quantizing":
        for name, program in self.methods.items():
            for node, observer in observer_calls(program.module):
                if isinstance(observer, PerChannelMinMaxObserver):
                    observer(constant_value(program.module, node.args[0]))
            self._change("on_calibrated", name)
        return self

    def convert(self) -> "Quantizing":
        for name, program in self.methods.items():
            if any(observer_calls(program.module)):
                with backend_faults(_CANNOT_QUANTIZE):
                    self.methods[name] = replace(program, module=convert_pt2e(program.module))
                self._change("on_converted", name)
        with backend_faults(_CANNOT_QUANTIZE):
            for hook, use in self.hooks("on_weights"):
                self.repairs += hook(self.methods, use)
        return self
