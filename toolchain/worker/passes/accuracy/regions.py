"""The stretches between two layers in which each channel may be scaled without changing a thing."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from toolchain.worker.graph.channels import axis_after, channel_axis
from toolchain.worker.graph.editing import add_constant, add_op, arguments_of
from toolchain.worker.graph.magnitudes import dtype_of, plain_name
from toolchain.worker.graph.nodes import STAYS_FLOAT
from toolchain.worker.graph.static_values import constant_value
from toolchain.worker.graph.work import shape_of
from toolchain.worker.passes.saturation import LETS_THROUGH

aten = torch.ops.aten
# Each is its input times a gate, which is shut from that far below zero.
GATED = {"hardswish": (aten.hardsigmoid.default, 3.0), "silu": (aten.sigmoid.default, 7.0)}
_LAYERS = ("linear", "conv1d", "conv2d")
_POOLS = ("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d")


class Region(NamedTuple):
    layer: Node  # its name is the region's
    start: Node  # the layer, or the batch norm after it
    axes: dict[Node, int]  # where the channels lie, in each tensor from `start` on
    readers: list[Node]

    @property
    def gated(self) -> list[Node]:
        return [it for it in self.axes if plain_name(it) in GATED]

    @property
    def hard_sigmoid(self) -> Node | None:
        """It comes right after `start`, and scales only as long as its result stays under 1."""
        return next((it for it in self.axes if plain_name(it) == "hardsigmoid"), None)


def regions_of(module: GraphModule) -> Iterator[Region]:
    for layer in module.graph.nodes:
        if plain_name(layer) == "layer_norm" and len(layer.args[1]) == 1:
            start, axis = layer, len(shape_of(layer)) - 1
        elif _is_a_layer(layer):
            norm, axis = next(iter(layer.users), layer), channel_axis(layer)
            has_a_norm = plain_name(norm) == "batch_norm" and len(layer.users) == axis == 1
            start = norm if has_a_norm else layer
        else:
            continue
        if _has_its_own(start, "weight", "bias") and (region := _followed(layer, start, axis)):
            yield region


def _is_a_layer(node: Node) -> bool:
    is_one = plain_name(node) in _LAYERS and dtype_of(node) == torch.float32
    return is_one and len(shape_of(node.args[1])) > 1 and _has_its_own(node, "weight")


def _has_its_own(node: Node, *roles: str) -> bool:
    stored = [it for role in roles if (it := arguments_of(node)[role]) or role == "weight"]
    return all(it and it.op == "get_attr" and len(it.users) == 1 for it in stored)


def _followed(layer: Node, start: Node, axis: int) -> Region | None:
    axes, readers, waiting = {start: axis}, [], [start]
    if [*map(plain_name, start.users)] == ["hardsigmoid"] and arguments_of(start)["bias"]:
        axes |= dict.fromkeys(waiting := [*start.users], axis)
    for source in waiting:
        for node in source.users:
            if _is_a_layer(node) and node.args[0] is source and channel_axis(node) == axes[source]:
                readers.append(node)
            elif node in axes or (after := _axis_in(node, source, axes[source])) is None:
                return None
            else:
                axes[node] = after
                waiting.append(node)
    return Region(layer, start, axes, readers) if readers else None


def _axis_in(node: Node, source: Node, axis: int) -> int | None:
    """None unless the op's result scales with that channel of its input."""
    name, rank = plain_name(node), len(shape_of(source))
    if dtype_of(node) != torch.float32 or STAYS_FLOAT in node.meta:
        return None
    if name in ("relu", "leaky_relu", *GATED) or (name in _POOLS and axis < rank - 2):
        return axis
    if name == "mul":  # by a gate from elsewhere, as in squeeze and excitation
        is_alike = len(shape_of(node)) == rank and shape_of(node)[axis] == shape_of(source)[axis]
        return axis if is_alike and node.args[0] is not node.args[1] else None
    if name == "mean":
        over = arguments_of(node).get("dim")
        return axis if over and all(it % rank > axis for it in over) else None
    return axis_after(node, source, axis)


def columns_of(module: GraphModule, reader: Node) -> torch.Tensor:
    """Its weight as [groups, the outputs of a group, the inputs of a group, the rest]."""
    weight = constant_value(module, reader.args[1]).detach()
    groups = arguments_of(reader).get("groups", 1)
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def rescale(module: GraphModule, region: Region, scales: torch.Tensor) -> None:
    """Each channel is divided by its scale, and its readers' weights are multiplied by it."""
    for role in ("weight", "bias"):
        if stored := arguments_of(region.start)[role]:
            value = constant_value(module, stored).detach()
            pivot = -3 if region.hard_sigmoid and role == "bias" else 0  # where that is zero
            value = (value - pivot) / scales.view(-1, *[1] * (value.dim() - 1)) + pivot
            _replace(module, region.start, stored, value)
    for reader in region.readers:
        columns = columns_of(module, reader)
        scaled = columns * scales.view(len(columns), 1, -1, 1)
        _replace(module, reader, reader.args[1], scaled.view(shape_of(reader.args[1])))
    for node in region.gated:
        gate, reach = GATED[plain_name(node)]
        source, inner = node.args[0], len(shape_of(node)) - 1 - region.axes[node]
        factors = add_constant(module, node, scales.view(-1, *[1] * inner).clone())
        restored = add_op(node, aten.mul.Tensor, source, factors)
        result = add_op(node, aten.mul.Tensor, source, add_op(node, gate, restored))
        low = -reach / float(scales.min())
        restored.meta[LETS_THROUGH] = result.meta[LETS_THROUGH] = (low, float("inf"))
        node.replace_all_uses_with(result)
        module.graph.erase_node(node)


def _replace(module: GraphModule, reader: Node, stored: Node, value: Any) -> None:
    reader.replace_input_with(stored, add_constant(module, reader, torch.nn.Parameter(value)))
