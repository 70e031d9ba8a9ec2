"""The observers of a prepared graph, and the tensors that they watch."""

from collections.abc import Iterator
from typing import Any

from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import PerChannelMinMaxObserver


def observer_calls(module: GraphModule) -> Iterator[tuple[Node, Any]]:
    for node in module.graph.find_nodes(op="call_module"):
        observer = module.get_submodule(node.target)
        if hasattr(observer, "calculate_qparams"):
            yield node, observer


def has_range(observer: Any) -> bool:
    return hasattr(observer, "min_val") and not isinstance(observer, PerChannelMinMaxObserver)


def watched(node: Node) -> Node:
    """The node itself, unless it calls an observer."""
    while node.op == "call_module":
        node = node.args[0]
    return node
