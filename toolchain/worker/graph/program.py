"""One exported method. It is a pure function: its state goes in and comes out."""

import copy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.utils._pytree import tree_leaves

from toolchain.worker.core.calls import Inputs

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
    # Where the app holds the cache: the outputs that it keeps, which follow the others,
    held: list[str] = field(default_factory=list)
    masks: list[str] = field(default_factory=list)  # the inputs that say what a token attends to,
    window: int | None = None  # and how far the second of those lets it look back

    @property
    def carried(self) -> list[str]:
        """The graph's further results, which go to later calls."""
        return [*self.writes, *self.held]

    @property
    def initial_state(self) -> dict[str, torch.Tensor]:
        values = self.example[len(self.example) - len(self.state) :]
        return dict(zip(self.state, values, strict=True))

    def input(self, name: str) -> torch.fx.Node:
        return self.module.graph.find_nodes(op="placeholder")[self.inputs.index(name)]

    def result(self, name: str) -> torch.fx.Node:
        return self.module.graph.output_node().args[0][[*self.outputs, *self.carried].index(name)]

    def exported(self) -> ExportedProgram:
        return export(self.module, self.example, self.dynamic)


Methods = dict[str, Program]


def modules_of(methods: Methods) -> dict[str, torch.fx.GraphModule]:
    return {name: program.module for name, program in methods.items()}


def copied(methods: Methods) -> Methods:
    """Graphs of their own, on the same tensors. A pass may replace one, but not write to it."""
    holders = (each for it in methods.values() for each in it.module.modules())
    held = (it for each in holders for it in tree_leaves(vars(each)))
    return copy.deepcopy(methods, {id(it): it for it in held if isinstance(it, torch.Tensor)})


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
