"""The runtime hands out a partition's outputs in the order in which their ops stand in its graph.

The last pass before compiling joins two transposes, and puts the new one further up. If that is
an output, it can change places with another, in silence where the two have the same size.
"""

import importlib
from functools import cache
from typing import Any

from torch.fx import Graph, GraphModule, Node

from toolchain.worker.core.upstream import require_fit

MADE_FOR = {"executorch": ("1.4.0", "1.6.0")}


@cache
def apply() -> None:
    require_fit("the order of QNN's outputs", MADE_FOR, lambda: "call" in vars(_joining()))
    join = _joining().call

    def join_in_order(self: Any, module: GraphModule) -> Any:
        before = _order_of_the_outputs(module.graph)
        result = join(self, module)
        if _order_of_the_outputs(module.graph) != before:
            results = module.graph.output_node().args[0]
            _put_in_order(module.graph, [results[it] for it in before])
        return result

    _joining().call = join_in_order


def _joining() -> Any:
    module = importlib.import_module(
        "executorch.backends.qualcomm._passes.fuse_consecutive_transpose"
    )
    return module.FuseConsecutiveTranspose


def _order_of_the_outputs(graph: Graph) -> list[int]:
    results = graph.output_node().args[0]
    return sorted(range(len(results)), key=results.__getitem__)


def _put_in_order(graph: Graph, outputs: list[Node]) -> None:
    """Each goes to the end of the graph, after all that it needs and that is not there yet."""
    placed, end = set(graph.find_nodes(op="placeholder")), graph.output_node()
    for output in outputs:
        needed = [] if output in placed else [output]
        placed.add(output)
        for node in needed:
            needed += (new := [it for it in node.all_input_nodes if it not in placed])
            placed.update(new)
        for node in sorted(needed):
            end.prepend(node)
