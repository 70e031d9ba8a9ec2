"""A bias is stored as int32, at the input's scale times the weight's.

A channel whose weights are nearly zero gets so small a scale that its bias is clipped, in
silence. Widening that channel's range costs nothing, since its weights hardly matter.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from toolchain.protocol.results import Repair
from toolchain.worker.graph.nodes import BIASED_OPS, op_name, repair_of
from toolchain.worker.graph.static_values import constant_value
from toolchain.worker.passes.base import Pass, of_the_module

_INT32_MAX = 2**31 - 1
# Half of the range stays free for the sum of products that the bias is added to.
_ROOM = 2**30


def widen_saturating_weights(module: GraphModule) -> list[Repair]:
    repairs = []
    for node in module.graph.nodes:
        if op_name(node) not in BIASED_OPS or len(node.args) < 3 or node.args[2] is None:
            continue
        of_input, of_weight = (_range_observer(module, arg) for arg in node.args[:2])
        if of_input and of_weight and (count := _widen(module, node, of_input, of_weight)):
            repairs.append(repair_of("bias", node, f"{count} channels would clip"))
    return repairs


def _range_observer(module: GraphModule, node: Node) -> Any:
    observer = module.get_submodule(node.target) if node.op == "call_module" else None
    return observer if hasattr(observer, "min_val") else None


def _widen(module: GraphModule, node: Node, of_input: Any, of_weight: Any) -> int:
    input_scale, weight_scale = of_input.calculate_qparams()[0], of_weight.calculate_qparams()[0]
    # The outputs that share one weight scale: one, one in each group, or all of them.
    bias = constant_value(module, node.args[2]).abs().reshape(weight_scale.numel(), -1).amax(dim=1)
    count = int((bias / (input_scale * weight_scale) > _INT32_MAX).sum())
    if count:
        levels = (of_weight.quant_max - of_weight.quant_min) / 2
        reach = (bias / (input_scale * _ROOM) * levels).reshape(of_weight.max_val.shape)
        of_weight.max_val = torch.maximum(of_weight.max_val, reach)
    return count


PASS = Pass(on_calibrated=of_the_module(widen_saturating_weights))
