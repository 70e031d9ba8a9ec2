"""One exported method. It is a pure function: its state goes in and comes out."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection

from toolchain.worker.core.calls import Inputs
from toolchain.worker.export.guards import Guards

Dynamic = dict[tuple[int, int], list[int]]  # the bounds, by input and axis


@dataclass(frozen=True)
class Program:
    module: torch.fx.GraphModule
    example: Inputs  # the method's own inputs, and then the initial value of each of `state`
    outputs: list[str]  # the new value of each of `writes` follows these
    inputs: list[str] = field(default_factory=list)
    dynamic: Dynamic = field(default_factory=dict)
    state: list[str] = field(default_factory=list)  # the buffers that it reads or writes
    writes: list[str] = field(default_factory=list)
    initializes: list[str] = field(default_factory=list)  # as it is loaded
    caches: list[str] = field(default_factory=list)  # buffers that stay in, as in a TokenTask
    token_outputs: list[str] = field(default_factory=list)
    guards: Guards = field(default_factory=Guards)

    @property
    def initial_state(self) -> dict[str, torch.Tensor]:
        values = self.example[len(self.example) - len(self.state) :]
        return dict(zip(self.state, values, strict=True))

    def exported(self) -> ExportedProgram:
        return export(self.module, self.example, self.dynamic)


Methods = dict[str, Program]


def modules_of(methods: Methods) -> dict[str, torch.fx.GraphModule]:
    return {name: program.module for name, program in methods.items()}


def export(module: torch.nn.Module, example: Inputs, dynamic: Dynamic) -> ExportedProgram:
    axes: dict[int, dict[int, Any]] = {}
    for (position, axis), (least, most) in dynamic.items():
        # torch finds out by itself which of these axes have to be equal.
        axes.setdefault(position, {})[axis] = Dim.AUTO(min=least, max=most)
    shapes = ShapesCollection()
    for position, each in axes.items():
        shapes[example[position]] = each
    return torch.export.export(
        module, example, dynamic_shapes=shapes if axes else None, strict=False
    )
