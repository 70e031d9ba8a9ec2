"""`padding="same"` with an even kernel pads one side more, which QNN's lowering cannot express."""

import torch
from torch.fx import GraphModule

from toolchain.protocol.results import Repair
from toolchain.worker.graph.editing import add_op, arguments_of
from toolchain.worker.graph.nodes import repair_of
from toolchain.worker.passes.base import Pass, of_the_module

aten = torch.ops.aten
_CONVOLUTIONS = (aten.conv1d.padding, aten.conv2d.padding, aten.conv3d.padding)


def pad_before_uneven_convolutions(module: GraphModule) -> list[Repair]:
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


PASS = Pass(on_float=of_the_module(pad_before_uneven_convolutions))
