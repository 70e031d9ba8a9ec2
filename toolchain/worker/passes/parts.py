"""Parts of one tensor at different scales share one range, which wipes out the smaller.

That happens after a model's last layers, where boxes in pixels meet scores. So the ops from there
on stay in float. A layer that gives both scales itself is made to give one, and is scaled back.
"""

import math
from collections.abc import Mapping

import torch
from torch.fx import GraphModule, Node

from toolchain.protocol.results import Repair
from toolchain.worker.core.calls import qualified
from toolchain.worker.graph.editing import add_constant, add_op, arguments_of
from toolchain.worker.graph.joins import holds_integers, is_a_join, moves_values
from toolchain.worker.graph.nodes import BIASED_OPS, LAYERS, op_name, repair_of, tail_of
from toolchain.worker.graph.observers import watched
from toolchain.worker.graph.program import Program
from toolchain.worker.graph.static_values import constant_value
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.ranges import Calibration
from toolchain.worker.passes.sightings import Watched
from toolchain.worker.passes.study import Study

Apart = dict[str, list[float]]
"""The nodes at which scales meet. A layer has the factor by which each channel is to shrink."""

_FUSED = ("relu", "relu_")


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
    if op_name(layer) not in LAYERS:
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


def keep_parts_apart(program: Program, use: Use) -> list[Repair]:
    module, repairs, in_float = program.module, [], set[Node]()
    for node in list(module.graph.nodes):
        factors = (use.found or {}).get(qualified(use.method, node.name))
        if is_a_join(node) and node in tail_of(module) and (ids := _ids_among_values(node)):
            in_float |= {node, *ids}
            repairs.append(repair_of("parts", node, "it joins ids to values, and stays float"))
        elif factors and (undoing := _shrink(module, node, factors)):
            in_float.add(undoing)
            repairs.append(
                repair_of("parts", node, "its channels differ in scale, and were evened")
            )
        elif factors is not None:
            in_float.add(node)
            repairs.append(repair_of("parts", node, "its parts differ in scale, so it stays float"))
    for node in list(module.graph.nodes):
        if node in in_float or not in_float.isdisjoint(node.all_input_nodes):
            in_float.add(node)
    for node in [it for it in module.graph.nodes if it in in_float]:
        use.backend.keep_in_float(node)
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
    if op_name(layer) not in BIASED_OPS:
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


def _search(study: Study, _: Use) -> Apart:
    calibration = study.once(Calibration)
    seen = calibration.sightings.of_the_tail()
    return {
        qualified(method, name): factors
        for method, program in calibration.methods.items()
        if not program.held  # the app reads only scores, which have one scale
        for name, factors in where_scales_meet(program.module, seen).items()
    }


PASS = Pass(search=_search, on_float=keep_parts_apart)
