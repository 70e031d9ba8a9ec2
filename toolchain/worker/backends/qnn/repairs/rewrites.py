"""Ops that the QNN lowering cannot take as they are written, in a form that computes the same."""

from operator import getitem

import torch
from torch.fx import GraphModule

from toolchain.protocol.results import Repair
from toolchain.worker.graph.editing import add_constant, arguments_of
from toolchain.worker.graph.nodes import follows_inputs, repair_of
from toolchain.worker.graph.static_values import constant_value


def state_strides(module: GraphModule) -> list[Repair]:
    """`F.max_pool2d(x, 2)` has no stride, and the lowering reads one."""
    repairs = []
    for node in module.graph.find_nodes(
        op="call_function", target=torch.ops.aten.max_pool2d.default
    ):
        if not (given := arguments_of(node))["stride"]:
            node.args = (given["self"], given["kernel_size"], given["kernel_size"], *node.args[3:])
            repairs.append(repair_of("rewrite", node, "its stride is now stated"))
    return repairs


def store_split_weights(module: GraphModule) -> list[Repair]:
    """Cross-attention cuts its weights out of one tensor, which cannot be quantized by channel."""
    repairs, moving = [], follows_inputs(module)
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.linear.default):
        parts = [it for it in node.all_input_nodes if it.target is getitem and it not in moving]
        if node.args[1] in parts:
            for part in parts:
                stored = add_constant(module, node, constant_value(module, part).detach().clone())
                node.replace_input_with(part, stored)
            repairs.append(
                repair_of("rewrite", node, "its part of the weights is stored by itself")
            )
    if repairs:
        module.graph.eliminate_dead_code()
    return repairs
