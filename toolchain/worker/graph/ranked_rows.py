"""The outputs that hold one row for each of the best candidates, as a detector's do."""

import operator
from typing import NamedTuple

from torch.fx import GraphModule, Node

from toolchain.worker.graph.nodes import op_name


class RankedRows(NamedTuple):
    outputs: list[int]
    axis: int  # of the rows, in each of those


def ranked_rows(module: GraphModule) -> list[RankedRows]:
    last: dict[Node, Node] = {}  # the latest ranking that each node follows from
    for node in module.graph.nodes:
        if op_name(node) in ("topk", "sort", "argsort"):
            last[node] = node
        elif rankings := [last[it] for it in node.all_input_nodes if it in last]:
            last[node] = max(rankings)
    groups: dict[tuple[Node, int], list[int]] = {}
    for position, output in enumerate(module.graph.output_node().args[0]):
        if ranking := last.get(output):
            item = next((it for it in ranking.users if it.target is operator.getitem), ranking)
            groups.setdefault((ranking, item.meta["val"].dim() - 1), []).append(position)
    return [RankedRows(outputs, axis) for (_, axis), outputs in groups.items()]
