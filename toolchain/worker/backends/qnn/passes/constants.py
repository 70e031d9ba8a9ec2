"""The HTP compiler turns a join of a tensor and a uniform constant into a pad with a wrong value.

It does so on the channels of a convolution or a linear layer, if the constant fits into the free
part of their last block. It leaves a join of three alone, so one part is cut in two.
"""

import torch
from torch.fx import GraphModule, Node

from toolchain.protocol.results import Repair
from toolchain.worker.graph.editing import add_op, arguments_of
from toolchain.worker.graph.nodes import follows_inputs, is_float, op_name, repair_of
from toolchain.worker.graph.static_values import constant_value
from toolchain.worker.passes.base import Pass, of_the_module

_BLOCK = 32
_JOINS = ("cat", "concat", "concatenate")
_FUSED = ("relu", "relu_", "relu6", "hardtanh", "hardtanh_", "batch_norm", "dropout")
_FILLED_LIKE = {"ones_like": 1, "new_ones": 1, "zeros_like": 0, "new_zeros": 0}


def split_joins_with_constants(module: GraphModule) -> list[Repair]:
    repairs, moving = [], follows_inputs(module)
    for join in [it for it in module.graph.nodes if op_name(it) in _JOINS and it in moving]:
        if len(join.args[0]) != 2 or not all(_has_floats(part) for part in join.args[0]):
            continue
        first, second = join.args[0]
        axis = arguments_of(join)["dim"] % join.meta["val"].dim()
        used, more = (part.meta["val"].size(axis) for part in (first, second))
        layer = _layer_on_that_axis(join, axis)
        if not layer or used < 2 or not 0 < used % _BLOCK <= _BLOCK - more:
            continue
        value = _uniform_value(module, second, moving)
        if value is None or (value == 0 and layer == "conv"):  # that pad is right
            continue
        halves = [
            add_op(join, torch.ops.aten.slice.Tensor, first, axis, *it)
            for it in ((0, 1), (1, used))
        ]
        join.update_arg(0, [*halves, second])
        repairs.append(repair_of("constant", join, "it joins three parts, so it is not a pad"))
    return repairs


def _has_floats(node: Node) -> bool:
    return is_float(node) and 0 not in node.meta["val"].shape


def _uniform_value(module: GraphModule, node: Node, moving: set[Node]) -> float | None:
    if op_name(node) in ("full_like", "new_full"):
        return float(arguments_of(node)["fill_value"])
    if node in moving:
        return _FILLED_LIKE.get(op_name(node))
    values = constant_value(module, node).detach().unique()
    return float(values[0]) if len(values) == 1 else None


def _layer_on_that_axis(join: Node, axis: int) -> str | None:
    producer, readers = join.args[0][0], list(join.users)
    while op_name(producer) in _FUSED:
        producer = producer.args[0]
    for reader in readers:
        readers += reader.users if op_name(reader) in _FUSED else ()
    layers = {op_name(it) for it in (producer, *readers) if it.op == "call_function"}
    if axis == 1 and any(it.startswith("conv") for it in layers):
        return "conv"
    return "linear" if axis == join.meta["val"].dim() - 1 and "linear" in layers else None


PASS = Pass(on_float=of_the_module(split_joins_with_constants))
