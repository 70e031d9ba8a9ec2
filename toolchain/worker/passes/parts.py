"""Parts of one tensor at different scales share one range, which wipes out the smaller.

That happens after a model's last layers, where boxes in pixels meet scores. So the ops from there
on stay in float. A layer that gives both scales itself is made to give one, and is scaled back.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch.fx import GraphModule, Node

from toolchain.protocol.results import Repair
from toolchain.worker.backends.base import Backend
from toolchain.worker.graph.editing import add_constant, add_op, arguments_of
from toolchain.worker.graph.joins import holds_integers, is_a_join, moves_values
from toolchain.worker.graph.nodes import op_name, repair_of
from toolchain.worker.graph.observers import watched
from toolchain.worker.graph.static_values import constant_value
from toolchain.worker.measure.scales import Scales
from toolchain.worker.passes.biases import BIASED_OPS

Apart = dict[str, list[float]]
"""The nodes at which scales meet. A layer has the factor by which each channel is to shrink."""

_PRODUCTS = {"matmul", "mm", "bmm", "addmm", "baddbmm", "einsum"}
_LAYERS = BIASED_OPS | _PRODUCTS | {"scaled_dot_product_attention", "lstm", "gru", "embedding"}
_FUSED = ("relu", "relu_")
_GAP_AT_8_BITS = 8  # the smaller part has five bits left
_GAP_AT_16_BITS = 128


class Watched(NamedTuple):
    """What calibration saw of one tensor."""

    peak: float
    scales: Scales
    levels: int

    @property
    def gap(self) -> int:
        return _GAP_AT_8_BITS if self.levels <= 2**8 else _GAP_AT_16_BITS


def tail_of(module: GraphModule) -> set[Node]:
    """The last layers, and all else that no layer reads."""
    tail: set[Node] = set()
    for node in reversed(module.graph.nodes):
        if all(it in tail and op_name(it) not in _LAYERS for it in node.users):
            tail.add(node)
    return tail


def where_scales_meet(prepared: GraphModule, seen: Mapping[Node, Watched]) -> Apart:
    """`seen` has the quantized tensors of the tail."""
    found: Apart = {}
    after: set[Node] = set()  # too late: the parts have met already
    for node in prepared.graph.nodes:
        if node in after or not after.isdisjoint(node.all_input_nodes):
            after.add(node)
        elif is_a_join(node) and _joins_scales(node, seen):
            found[node.name] = []
            after.add(node)
        elif node in seen and node.op != "get_attr" and (it := seen[node]).scales.parts(it.gap):
            found |= _separation(node, it)
            after.add(node)
    return found


def _joins_scales(join: Node, seen: Mapping[Node, Watched]) -> bool:
    parts = [seen[it] for it in map(watched, join.all_input_nodes) if it in seen]
    peaks = [it.peak for it in parts if it.peak]
    return bool(peaks) and max(peaks) >= parts[0].gap * min(peaks)


def _separation(node: Node, seen: Watched) -> Apart:
    layer = watched(node.args[0]) if op_name(node) in _FUSED else node
    if op_name(layer) not in _LAYERS:
        return {node.name: []} if node.op == "call_function" else {}
    axis = _channel_axis(layer)
    if not (groups := seen.scales.parts(seen.gap).get(axis)):
        return {}  # the layer's input has those scales
    peaks = [seen.scales.peak(axis, places) for places in groups]
    factors = {
        place: 2.0 ** round(math.log2(peak / peaks[-1]))  # a power of two changes no bit in float
        for places, peak in zip(groups, peaks, strict=True)
        for place in places
    }
    return {layer.name: [factors[place] for place in sorted(factors)]}


def _channel_axis(layer: Node) -> int:
    rank = layer.meta["val"].dim()
    return rank - 1 - (int(op_name(layer)[-2]) if op_name(layer).startswith("conv") else 0)


def keep_parts_apart(module: GraphModule, apart: Apart, backend: Backend) -> list[Repair]:
    repairs, in_float = [], set[Node]()
    for node in list(module.graph.nodes):
        if is_a_join(node) and node in tail_of(module) and (ids := _ids_among_values(node)):
            in_float |= {node, *ids}
            repairs.append(repair_of("parts", node, "it joins ids to values, and stays float"))
        elif node.name in apart and (undoing := _shrink(module, node, apart[node.name])):
            in_float.add(undoing)
            repairs.append(
                repair_of("parts", node, "its channels differ in scale, and were evened")
            )
        elif node.name in apart:
            in_float.add(node)
            repairs.append(repair_of("parts", node, "its parts differ in scale, so it stays float"))
    for node in list(module.graph.nodes):
        if node in in_float or not in_float.isdisjoint(node.all_input_nodes):
            in_float.add(node)
    for node in [it for it in module.graph.nodes if it in in_float]:
        backend.keep_in_float(node)
    return repairs


def _ids_among_values(join: Node) -> list[Node]:
    """Their casts. A quantized 17 comes back as 16.98, which an app truncates."""
    casts = []
    for part in filter(holds_integers, join.all_input_nodes):
        while moves_values(part):
            part = part.args[0]
        casts.append(part)
    is_an_index = op_name(join).startswith("index")
    return [] if is_an_index else [it for it in casts if it.op == "call_function"]


def _shrink(module: GraphModule, layer: Node, factors: list[float]) -> Node | None:
    """Gives the op that scales the channels back, or none where the weights cannot be changed."""
    norm = next(iter(layer.users), layer)
    last = norm if op_name(norm) == "batch_norm" and len(layer.users) == 1 else layer
    if not factors or op_name(layer) not in BIASED_OPS:
        return None
    stored = {name: arguments_of(last)[name] for name in ("weight", "bias")}
    if stored["weight"] is None or any(it and it.op != "get_attr" for it in stored.values()):
        return None
    scale = torch.tensor(factors)
    for node in filter(None, stored.values()):
        value = constant_value(module, node).detach()
        axis = int("transpose" in op_name(last) and value.dim() > 1)
        if value.shape[axis] != len(scale):  # a transposed convolution in groups
            return None
        shrunk = (value.movedim(axis, -1) / scale).movedim(-1, axis).contiguous()
        last.replace_input_with(node, add_constant(module, last, torch.nn.Parameter(shrunk)))
    shape = [-1] + [1] * (layer.meta["val"].dim() - 1 - _channel_axis(layer))
    following = last.next
    factor = add_constant(module, following, scale.view(shape).clone())
    undoing = add_op(following, torch.ops.aten.mul.Tensor, last, factor)
    last.replace_all_uses_with(undoing, lambda user: user is not undoing)
    return undoing
