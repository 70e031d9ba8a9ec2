"""Ops that XNNPACK cannot load as they are written, in a form that computes the same."""

import torch
from torch.fx import GraphModule, Node

from toolchain.protocol.results import Repair
from toolchain.worker.graph.nodes import op_name, repair_of
from toolchain.worker.passes.base import Pass, of_the_module

_FUNCTIONS = {
    "abs", "ceil", "clamp", "cos", "elu", "exp", "floor", "gelu", "hardswish", "leaky_relu", "log",
    "neg", "rsqrt", "sigmoid", "sin", "sqrt", "tanh",
}  # fmt: skip


def separate_clamps(module: GraphModule) -> list[Repair]:
    """A file does not load if a clamp and another function read one dequantized tensor."""
    repairs, dequantize = [], torch.ops.quantized_decomposed.dequantize_per_tensor.default
    for shared in list(module.graph.find_nodes(op="call_function", target=dequantize)):
        functions = list(filter(_is_function_to_be_quantized, shared.users))
        for clamp in (it for it in functions if op_name(it) == "clamp" and len(functions) > 1):
            with module.graph.inserting_before(clamp):
                clamp.replace_input_with(shared, module.graph.node_copy(shared))
            repairs.append(repair_of("rewrite", clamp, "it dequantizes its input by itself"))
    return repairs


def _is_function_to_be_quantized(node: Node) -> bool:
    readers = [op_name(it) for it in node.users]
    return op_name(node) in _FUNCTIONS and readers == ["quantize_per_tensor"]


PASS = Pass(on_converted=of_the_module(separate_clamps))
