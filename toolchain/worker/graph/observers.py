"""The observers of a prepared graph, and the tensors that they watch."""

from collections.abc import Iterator
from typing import Any

from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import PerChannelMinMaxObserver

from toolchain.worker.graph.magnitudes import dtype_of


def observer_calls(module: GraphModule) -> Iterator[tuple[Node, Any]]:
    for node in module.graph.find_nodes(op="call_module"):
        observer = module.get_submodule(node.target)
        if hasattr(observer, "calculate_qparams"):
            yield node, observer


def has_range(observer: Any) -> bool:
    return hasattr(observer, "min_val") and not isinstance(observer, PerChannelMinMaxObserver)


def levels_of(observer: Any) -> int:
    return int(observer.quant_max - observer.quant_min + 1)


def watched(node: Node) -> Node:
    """The node itself, unless it calls an observer."""
    while node.op == "call_module":
        node = node.args[0]
    return node


def stop_observing_integers(module: GraphModule) -> None:
    """Quantizers also annotate a `cat` or an `argmax` of integers, which cannot be converted."""
    dtypes = {node: dtype_of(node.args[0]) for node, _ in observer_calls(module)}
    for node in (
        stray := [it for it, dtype in dtypes.items() if dtype and not dtype.is_floating_point]
    ):
        node.replace_all_uses_with(node.args[0])
        module.graph.erase_node(node)
    if stray:
        module.recompile()
