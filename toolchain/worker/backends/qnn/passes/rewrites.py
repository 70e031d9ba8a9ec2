"""Ops that the QNN lowering cannot take as they are written, in a form that computes the same."""

from operator import getitem

import torch
from torch.fx import GraphModule, Node

from toolchain.protocol.results import Repair
from toolchain.worker.graph.editing import add_constant, add_op, arguments_of
from toolchain.worker.graph.joins import is_a_join, moves_values
from toolchain.worker.graph.nodes import follows_inputs, op_name, repair_of
from toolchain.worker.graph.program import Program
from toolchain.worker.graph.static_values import constant_value
from toolchain.worker.passes.base import Pass, Use

_ATEN = torch.ops.aten
_WITH_A_FIXED_RANGE = ("sigmoid", "hardsigmoid", "tanh")
_VALUES_AND_INDICES = {
    _ATEN.max.dim: (_ATEN.amax.default, _ATEN.argmax.default),
    _ATEN.min.dim: (_ATEN.amin.default, _ATEN.argmin.default),
}


def separate_values_and_indices(module: GraphModule) -> list[Repair]:
    """The compiler crashes on `best, ids = scores.max(1)` if both are used."""
    repairs = []
    for node in [it for it in module.graph.nodes if it.target in _VALUES_AND_INDICES]:
        if not any(it.args[1] == 1 and it.users for it in node.users):
            continue
        given, (values, indices) = arguments_of(node), _VALUES_AND_INDICES[node.target]
        source, axis = given["self"], given["dim"] % given["self"].meta["val"].dim()
        for result in list(node.users):
            op, axes = (indices, axis) if result.args[1] else (values, [axis])
            if result.users:
                result.replace_all_uses_with(add_op(node, op, source, axes, given["keepdim"]))
            module.graph.erase_node(result)
        repairs.append(repair_of("rewrite", node, "its values and indices are found apart"))
        module.graph.erase_node(node)
    return repairs


def join_in_place_of_stacks(module: GraphModule) -> list[Repair]:
    """All that is stacked shares one range, which is 0 to 1 if a part is cut from a sigmoid."""
    repairs = []
    for node in module.graph.find_nodes(op="call_function", target=_ATEN.stack.default):
        if len({_fixed_range_of(it) for it in node.args[0]}) > 1:
            axis = arguments_of(node)["dim"] % node.meta["val"].dim()
            parts = [add_op(node, _ATEN.unsqueeze.default, it, axis) for it in node.args[0]]
            node.replace_all_uses_with(add_op(node, _ATEN.cat.default, parts, axis))
            repairs.append(repair_of("rewrite", node, "it is a cat, with a range of its own"))
            module.graph.erase_node(node)
    return repairs


def _fixed_range_of(node: Node) -> str | None:
    while moves_values(node) and not is_a_join(node):
        node = node.args[0]
    return name if (name := op_name(node).removesuffix("_")) in _WITH_A_FIXED_RANGE else None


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


def copy_in_silus(module: GraphModule) -> list[Repair]:
    """The quantizer writes a SiLU as a product, and leaves one that works in place beside that."""
    for node in module.graph.find_nodes(op="call_function", target=_ATEN.silu_.default):
        if len(node.args[0].users) == 1:
            node.replace_all_uses_with(add_op(node, _ATEN.silu.default, node.args[0]))
            module.graph.erase_node(node)
    return []


def _rewrite(program: Program, use: Use) -> list[Repair]:
    rewrites = [state_strides, separate_values_and_indices]
    if use.quantization["kind"] == "static":
        rewrites += [
            join_in_place_of_stacks,
            copy_in_silus,
            *[store_split_weights] * use.quantization["per_channel"],
        ]
    return [it for rewrite in rewrites for it in rewrite(program.module)]


PASS = Pass(on_float=_rewrite)
