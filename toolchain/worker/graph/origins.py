"""From which op each element of an output comes, whatever was joined and reshaped since."""

from typing import Any, NamedTuple

import torch
from torch.fx import Node, map_arg

from toolchain.worker.graph.joins import is_a_join, moves_values
from toolchain.worker.graph.kernels import PinnedInterpreter
from toolchain.worker.graph.nodes import follows_inputs, is_float
from toolchain.worker.graph.program import Program


class Origins(NamedTuple):
    values: torch.Tensor  # the output, on the method's example
    numbers: torch.Tensor  # for each element, its op's place in `ops`
    ops: list[Node | None]  # none for a constant


def origins_of(program: Program, onednn: bool) -> dict[str, Origins]:
    """Of the outputs that are joined from several tensors."""
    results = dict(zip(program.outputs, program.module.graph.output_node().args[0], strict=False))
    ways = {name: _moves_before(node) for name, node in results.items()}
    if not (joined := [name for name, way in ways.items() if any(map(is_a_join, way))]):
        return {}
    follower = _Follower(program, onednn, set[Node]().union(*(ways[name] for name in joined)))
    values = dict(zip(program.outputs, follower.outputs(program.example), strict=False))
    moving = follows_inputs(program.module)
    ops = [op if op in moving else None for op in follower.ops]
    return {it: Origins(values[it], follower.numbers[results[it]].long(), ops) for it in joined}


def _moves_before(result: Node) -> set[Node]:
    found, waiting = set(), [result]
    while waiting:
        if (node := waiting.pop()) not in found and moves_values(node):
            found.add(node)
            waiting += node.all_input_nodes
    return found


class _Follower(PinnedInterpreter):
    """Makes each move twice: with the values, and with the numbers of the ops that gave them."""

    def __init__(self, program: Program, onednn: bool, moves: set[Node]) -> None:
        super().__init__(program.module, onednn)
        self._moves = moves
        self.ops: list[Node] = []
        self.numbers: dict[Node, Any] = {}

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        if node in self._moves:
            args, kwargs = map_arg((node.args, node.kwargs), self._numbered)
            self.numbers[node] = node.target(*args, **kwargs)
        return result

    def _numbered(self, source: Node) -> Any:
        value = self.env[source]
        if source not in self.numbers and is_float(source) and isinstance(value, torch.Tensor):
            self.numbers[source] = torch.full_like(value, len(self.ops))
            self.ops.append(source)
        return self.numbers.get(source, value)
