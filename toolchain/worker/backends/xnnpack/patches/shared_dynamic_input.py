"""Under dynamic quantization, XNNPACK scales the input of a pointwise convolution pixel by pixel.

A wider convolution that shares that quantized input expects one scale for the whole image, and
comes out wrong, at about 10 dB. So in such a graph each reader gets a quantization of its own.
"""

import importlib
from typing import Any

import torch
from torch.fx import GraphModule, Node

from toolchain.worker.core.upstream import require_fit
from toolchain.worker.graph.static_values import constant_value

MADE_FOR = {"executorch": ("1.6.0",)}


def separate_readers(module: GraphModule) -> None:
    dequantize = torch.ops.quantized_decomposed.dequantize_per_tensor.tensor
    shared = module.graph.find_nodes(op="call_function", target=dequantize)
    if any({_is_pointwise(module, it) for it in node.users} == {True, False} for node in shared):
        require_fit("shared int8-dynamic inputs", MADE_FOR, lambda: callable(_duplication()))
        _duplication()(module)


def _duplication() -> Any:
    name = "executorch.backends.transforms.duplicate_dynamic_quant_chain"
    return importlib.import_module(name).DuplicateDynamicQuantChainPass()


def _is_pointwise(module: GraphModule, node: Node) -> bool:
    if node.target not in (torch.ops.aten.conv2d.default, torch.ops.aten.conv2d.padding):
        return False
    stride = node.args[3] if len(node.args) > 3 else [1]
    return {*constant_value(module, node.args[1]).shape[2:], *stride} == {1}
