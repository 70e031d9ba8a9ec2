"""What each output means, as far as the graph tells, which decides how it is judged."""

import operator
from dataclasses import dataclass

import torch
from torch.fx import GraphModule, Node

from toolchain.protocol.results import OutputKindName
from toolchain.worker.graph.editing import arguments_of
from toolchain.worker.graph.joins import is_a_cast, is_a_join, moves_values
from toolchain.worker.graph.nodes import is_float, op_name

_COUNTS = {"sum", "count_nonzero", "cumsum", "bincount"}
_CHOICES = {
    "getitem",
    "topk",
    "sort",
    "max",
    "amax",
    "max_pool2d",
}  # of some of their input's values
_LOOKUPS = {"gather", "index", "index_select", "take_along_dim"}


@dataclass(frozen=True)
class OutputKind:
    """`values` also covers counts, and integers that are rounded floats, such as pixels."""

    name: OutputKindName
    axis: int = -1  # of a ranking
    candidates: int = 0  # how many were ranked
    blank: int | None = None  # among the logits of frames


def output_kinds(module: GraphModule) -> list[OutputKind]:
    return [kind_of(node) for node in module.graph.output_node().args[0]]


def kind_of(output: Node) -> OutputKind:
    if is_float(output):
        return OutputKind("probabilities" if _gives_probabilities(output) else "values")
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
    if _is_integer(output) and any(op_name(it) in _COUNTS for it in _last_steps(output)):
        return OutputKind("values")
    if ranking := next((it for it in borders if op_name(it) in ("topk", "sort", "argsort")), None):
        axis, shape = arguments_of(ranking)["dim"], ranking.args[0].meta["val"].shape
        is_in_place = len(shape) == output.meta["val"].dim()
        return OutputKind("ranking", axis if is_in_place else -1, shape[axis])
    is_rounded = borders and all(map(is_a_cast, borders))
    return OutputKind("values" if _is_integer(output) and is_rounded else "decisions")


def _gives_probabilities(node: Node) -> bool:
    if is_a_join(node):
        return all(map(_gives_probabilities, filter(is_float, node.all_input_nodes)))
    if moves_values(node) or op_name(node) in _CHOICES:
        return _gives_probabilities(node.args[0])
    return op_name(node).removesuffix("_") in ("sigmoid", "softmax", "_softmax")


def _last_steps(output: Node) -> set[Node]:
    """The arithmetic on integers that leads to an output, back to its flags and its indexing."""
    steps, waiting = set(), [output]
    while waiting:
        steps.add(node := waiting.pop())
        sources = node.all_input_nodes[:1] if op_name(node) in _LOOKUPS else node.all_input_nodes
        waiting += (it for it in sources if it not in steps and _is_integer(it))
    return steps


def _is_integer(node: Node) -> bool:
    dtype = getattr(node.meta.get("val"), "dtype", torch.bool)
    return dtype != torch.bool and not dtype.is_floating_point
