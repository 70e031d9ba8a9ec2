"""What each output means, as far as the graph tells, which decides how it is judged."""

import operator
from dataclasses import dataclass
from typing import Literal

import torch
from torch.fx import GraphModule, Node

from toolchain.worker.graph.editing import arguments_of
from toolchain.worker.graph.nodes import is_float, op_name

_CASTS = {"to", "type_as", "_to_copy"}
_RESHAPES = {
    "view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "contiguous",
    "clone", "select", "slice", "detach", "alias",
}  # fmt: skip


@dataclass(frozen=True)
class OutputKind:
    """`values` also covers integers that are rounded floats, such as a picture's pixels."""

    name: Literal["values", "probabilities", "logits", "decisions", "ranking"]
    axis: int = -1  # of a ranking
    candidates: int = 0  # how many were ranked


def output_kinds(module: GraphModule) -> list[OutputKind]:
    return [_kind_of(node) for node in module.graph.output_node().args[0]]


def _kind_of(output: Node) -> OutputKind:
    if is_float(output):
        while op_name(output) in _RESHAPES:
            output = output.args[0]
        is_probability = op_name(output).removesuffix("_") in ("sigmoid", "softmax")
        return OutputKind("probabilities" if is_probability else "values")
    # The ops at which floats become this output's integers.
    borders, waiting, seen = [], [output], {output}
    while waiting:
        node = waiting.pop()
        is_item = node.target is operator.getitem  # such as the ids among the results of topk
        sources = [it for it in node.all_input_nodes if is_item or not is_float(it)]
        if len(sources) < len(node.all_input_nodes):
            borders.append(node)
        sources = [it for it in sources if it not in seen]
        seen.update(sources)
        waiting += sources
    if ranking := next((it for it in borders if op_name(it) in ("topk", "sort", "argsort")), None):
        axis, shape = arguments_of(ranking)["dim"], ranking.args[0].meta["val"].shape
        is_in_place = len(shape) == output.meta["val"].dim()
        return OutputKind("ranking", axis if is_in_place else -1, shape[axis])
    is_number = output.meta["val"].dtype != torch.bool
    is_rounded = borders and all(op_name(it) in _CASTS for it in borders)
    return OutputKind("values" if is_number and is_rounded else "decisions")
