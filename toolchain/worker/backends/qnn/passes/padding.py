"""Padding that QNN's lowering cannot express, in a form that it can."""

import torch
from torch.fx import GraphModule

from toolchain.protocol.results import Repair
from toolchain.worker.graph.editing import add_op, arguments_of
from toolchain.worker.graph.nodes import repair_of
from toolchain.worker.passes.base import Pass, of_the_module

aten = torch.ops.aten
_CONVOLUTIONS = (aten.conv1d.padding, aten.conv2d.padding, aten.conv3d.padding)


def pad_before_uneven_convolutions(module: GraphModule) -> list[Repair]:
    """`padding="same"` with an even kernel pads one side more."""
    repairs = []
    for node in [it for it in module.graph.nodes if it.target in _CONVOLUTIONS]:
        given = arguments_of(node)
        kernel = given["weight"].meta["val"].shape[2:]
        dilation = (list(given["dilation"]) * 3)[: len(kernel)]
        totals = [step * (size - 1) for step, size in zip(dilation, kernel, strict=True)]
        if given["padding"] != "same" or not any(total % 2 for total in totals):
            continue
        extra = [side for total in reversed(totals) for side in (0, total % 2)]
        padded = add_op(node, aten.pad.default, given["input"], extra, "constant", 0.0)
        even = [total // 2 for total in totals]
        node.target, node.kwargs = node.target.overloadpacket.default, {}
        ones = [1] * len(kernel)
        node.args = (padded, given["weight"], given["bias"], ones, even, dilation, given["groups"])
        repairs.append(repair_of("padding", node, "its uneven padding became a pad before it"))
    return repairs


def join_in_place_of_replication(module: GraphModule) -> list[Repair]:
    """It would become a lookup along the last axes, on which the lowering throws."""
    repairs = []
    for node in module.graph.find_nodes(op="call_function", target=aten.pad.default):
        given = arguments_of(node)
        if given["mode"] != "replicate" or min(given["pad"]) < 0:
            continue
        padded, sides = given["self"], given["pad"]
        for number, (before, after) in enumerate(zip(sides[::2], sides[1::2], strict=True), 1):
            axis = padded.meta["val"].dim() - number
            first, last = (
                add_op(node, aten.slice.Tensor, padded, axis, it, it + 1)
                for it in (0, padded.meta["val"].shape[axis] - 1)
            )
            padded = add_op(
                node, aten.cat.default, [first] * before + [padded] + [last] * after, axis
            )
        node.replace_all_uses_with(padded)
        repairs.append(repair_of("padding", node, "its edges are now cut out and joined to it"))
        module.graph.erase_node(node)
    if repairs:
        module.graph.eliminate_dead_code()
    return repairs


def _repair(module: GraphModule) -> list[Repair]:
    return [*pad_before_uneven_convolutions(module), *join_in_place_of_replication(module)]


PASS = Pass(on_float=of_the_module(_repair))
