"""Building and running a part of a model, to learn whether the backend gets that part right."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import torch
from torch.fx import Node

from toolchain.catalog.backends import BACKENDS
from toolchain.protocol.jobs import Plan
from toolchain.worker.backends.base import Backend
from toolchain.worker.core.calls import Call
from toolchain.worker.core.errors import (
    DOES_NOT_LOAD,
    DOES_NOT_RUN,
    BackendFault,
    InputError,
    backend_faults,
    lacked_memory,
)
from toolchain.worker.graph.observers import has_range
from toolchain.worker.graph.output_kinds import OutputKind, output_kinds
from toolchain.worker.graph.program import Methods, copied
from toolchain.worker.lowering.emit import emit
from toolchain.worker.lowering.output_forms import Forms, output_forms
from toolchain.worker.measure.closeness import Tally
from toolchain.worker.passes.applying import Quantizing
from toolchain.worker.runners import Runner
from toolchain.worker.runners.graph import MethodsRunner

Answers = list[list[torch.Tensor]]


class Finding(TypedDict):
    fault: str | None  # what went wrong, without the details that differ from cut to cut
    outputs: list[tuple[float, float]]  # the quantized graph's quality and the file's, in dB


@dataclass(frozen=True, kw_only=True)
class Probe:
    backend: Backend
    soc: str | None
    onednn: bool

    def examine(self, methods: Methods, draft: Plan, calls: Sequence[Call]) -> Finding:
        """Takes one method, and uses up its module. Call it in a process of its own."""
        ((_, program),) = methods.items()
        kinds, forms = output_kinds(program.module), output_forms(methods)
        wanted = _answers(MethodsRunner(copied(methods), self.onednn), calls)
        try:
            quantized = self._quantized(methods, draft, calls)
            graph = _answers(MethodsRunner(copied(quantized.methods), self.onednn), calls)
            whole = self._answers_of_a_file(quantized, forms, calls)
            file = [it[-len(kinds) :] for it in whole]
            return Finding(
                fault=None,
                outputs=[
                    (_quality(wanted, graph, n, kind), _quality(wanted, file, n, kind))
                    for n, kind in enumerate(kinds)
                ],
            )
        except (BackendFault, InputError) as error:
            if error.__cause__ and lacked_memory(error.__cause__):
                raise
            return Finding(fault=f"{error}: {type(error.__cause__).__name__}", outputs=[])

    def _quantized(self, methods: Methods, plan: Plan, calls: Sequence[Call]) -> Quantizing:
        """Calibrated on the very samples that it is judged on, so that nothing is clipped."""
        prepared = Quantizing(methods, self.backend, plan).observe(soc=self.soc)

        def observe(node: Node, tensor: torch.Tensor) -> None:
            observer = node.graph.owning_module.get_submodule(node.target)
            if has_range(observer) and tensor.numel():
                observer(tensor)

        _answers(MethodsRunner(prepared.methods, self.onednn, observe), calls)
        return prepared.calibrate().convert()

    def _answers_of_a_file(
        self, converted: Quantizing, forms: Forms, calls: Sequence[Call]
    ) -> Answers:
        options = {it.name: it.default for it in BACKENDS[converted.plan["backend"]].options}
        with tempfile.NamedTemporaryFile() as file:
            file.write(emit(converted, self.soc, options, forms)[0])
            file.flush()
            with backend_faults(DOES_NOT_LOAD):
                runner = self.backend.runner(Path(file.name))
            with backend_faults(DOES_NOT_RUN):
                return _answers(runner, calls)


def _answers(runner: Runner, calls: Sequence[Call]) -> Answers:
    return [runner.answer(call) for call in calls]


def _quality(wanted: Answers, got: Answers, output: int, kind: OutputKind) -> float:
    tally = Tally(kind)
    for reference, actual in zip(wanted, got, strict=True):
        tally.add([reference[output]], [actual[output]])
    figures = tally.summary()
    if not tally.is_of_values:
        # On the scale of an SQNR: ten times the errors is 10 dB less, and mostly wrong is 0 dB.
        other, every = figures["other_decisions"], figures["decisions"]
        return 0.0 if 2 * other > every else 10 + 10 * math.log10((every + 1) / (other + 1))
    varying = figures["varying_db"]
    return figures["sqnr_db"] if varying is None else min(figures["sqnr_db"], varying)
