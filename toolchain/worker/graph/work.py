"""How many multiply-accumulates a graph takes, and at how many bits."""

import math
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import torch
from torch.fx import GraphModule, Node

from toolchain.worker.graph.joins import moves_values
from toolchain.worker.graph.nodes import BIASED_OPS, is_float, op_name, tail_of

HIDDEN_WORK = "hidden_work"  # a key of the meta of an op that is left on the CPU
WEIGHTED_OPS = {*BIASED_OPS, "conv_transpose1d"}
_LEFT_FACTOR = {"matmul": 0, "mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1}
_AXIS_OF_THE_KEYS = {"scaled_dot_product_attention": -2, "custom_sdpa": 1}
_FLOAT_BITS = 32


def shape_of(node: Any) -> list[int]:
    """With the example's sizes where they vary, and through what quantizing has put in."""
    if not isinstance(node, Node):
        return []
    is_stored = node.op == "get_attr"
    value = attrgetter(node.target)(node.graph.owning_module) if is_stored else node.meta.get("val")
    if not isinstance(value, torch.Tensor):
        return shape_of(node.args[0]) if value is None and node.args else []
    return [it if isinstance(it, int) else int(it.node.hint or 1) for it in value.shape]


def elements(node: Any) -> int:
    return math.prod(shape_of(node))


def multiply_adds(node: Node) -> int:
    if HIDDEN_WORK in node.meta:
        return int(node.meta[HIDDEN_WORK])
    name = op_name(node) if node.op == "call_function" and is_float(node) else ""
    if name in WEIGHTED_OPS:
        walked = node.args[0] if "transpose" in name else node
        return elements(walked) * math.prod(shape_of(node.args[1])[1:] or shape_of(node.args[1]))
    if name in _LEFT_FACTOR:
        return elements(node) * math.prod(shape_of(node.args[_LEFT_FACTOR[name]])[-1:])
    if name in _AXIS_OF_THE_KEYS:
        return 2 * elements(node.args[0]) * shape_of(node.args[1])[_AXIS_OF_THE_KEYS[name]]
    if name in ("lstm", "gru"):
        return math.prod(shape_of(node.args[0])[:-1]) * sum(map(elements, node.args[2]))
    return 0


def input_bits(node: Node) -> int:
    """In a converted graph. A layer whose weights are floats is computed in float."""
    name = op_name(node)
    if HIDDEN_WORK in node.meta or (name in WEIGHTED_OPS and _bits(node.args[1]) == _FLOAT_BITS):
        return _FLOAT_BITS
    return _bits(node.args[_LEFT_FACTOR.get(name, 0)] if node.args else None)


def _bits(source: Any) -> int:
    while isinstance(source, Node) and moves_values(source):
        source = source.args[0]
    if not (isinstance(source, Node) and op_name(source).startswith("dequantize")):
        return _FLOAT_BITS
    *_, least, most = (it for it in source.args if isinstance(it, int))
    return int(most - least).bit_length()


def wide_share(converted: Iterable[GraphModule]) -> float:
    """The percentage of multiply-accumulates whose input has more than 8 bits."""
    counts = {node: multiply_adds(node) for it in converted for node in it.graph.nodes}
    wide = sum(count for node, count in counts.items() if count and input_bits(node) > 8)
    return round(100 * wide / max(1, sum(counts.values())), 2)


def is_a_transformer(module: GraphModule) -> bool:
    """It attends, and most of its work is not in convolutions."""
    nodes, tail = module.graph.nodes, tail_of(module)
    inner = {op_name(it) for it in nodes if it not in tail}
    convolved = sum(multiply_adds(it) for it in nodes if op_name(it).startswith("conv"))
    attends = "softmax" in inner or any(op_name(it) in _AXIS_OF_THE_KEYS for it in nodes)
    return attends and 2 * convolved < sum(map(multiply_adds, nodes))
