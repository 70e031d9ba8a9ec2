"""A layer that is called twice has one set of parameters, which quantizing fits to one call."""

import torch
from torch.fx import GraphModule, Node

from toolchain.protocol.results import Repair
from toolchain.worker.graph.editing import add_constant
from toolchain.worker.graph.nodes import BIASED_OPS, op_name, repair_of
from toolchain.worker.graph.static_values import constant_value
from toolchain.worker.passes.base import Pass, of_the_module

_INT32 = torch.iinfo(torch.int32)


def separate_shared_weights(module: GraphModule, of_convolutions: bool = False) -> list[Repair]:
    """A batch norm is folded into the weights, which suits the other calls only in one case."""
    calls: dict[str, list[Node]] = {}
    for node in module.graph.nodes:
        is_layer = node.op == "call_function" and op_name(node) in BIASED_OPS
        if is_layer and node.args[1].op == "get_attr":
            calls.setdefault(node.args[1].target, []).append(node)
    repairs = []
    for first, *later in calls.values():
        norms = {_norm_after(node) for node in (first, *later)}
        has_bias = len(first.args) > 2 and first.args[2] is not None
        folds_wrongly = len(norms) > 1 or (norms != {None} and not has_bias)
        if folds_wrongly or (of_convolutions and op_name(first) != "linear"):
            for node in later:
                for stored in filter(None, node.args[1:3]):
                    own = torch.nn.Parameter(constant_value(module, stored).detach().clone())
                    node.replace_input_with(stored, add_constant(module, node, own))
                repairs.append(repair_of("shared layer", node, "this call got weights of its own"))
    return repairs


def _norm_after(layer: Node) -> str | None:
    means = (it.args[3] for it in layer.users if op_name(it) == "batch_norm")
    return next((mean.target for mean in means if mean), None)


def separate_shared_biases(module: GraphModule) -> list[Repair]:
    """In a converted graph, a bias is stored at the scale of the first call's input."""
    first_scales: dict[str, float] = {}
    repairs = []
    for node in list(module.graph.nodes):
        if op_name(node) not in BIASED_OPS or len(node.args) < 3 or node.args[2] is None:
            continue
        source, bias = node.args[0], node.args[2]
        stored = bias.args[0] if op_name(bias).startswith("dequantize") else bias
        is_static = op_name(source) == "dequantize_per_tensor" and isinstance(source.args[1], float)
        if not is_static or stored.op != "get_attr":
            continue
        ratio = source.args[1] / first_scales.setdefault(stored.target, source.args[1])
        if ratio != 1:
            node.update_arg(2, _own_bias(module, node, ratio))
            repairs.append(repair_of("shared layer", node, "this call got a bias of its own"))
    if repairs:
        module.graph.eliminate_dead_code()
    return repairs


def _own_bias(module: GraphModule, layer: Node, ratio: float) -> Node:
    bias = layer.args[2]
    if bias.op == "get_attr":  # the backend quantizes it
        return add_constant(module, layer, constant_value(module, bias).detach().clone())
    codes, scale = bias.args[:2]
    rescaled = (
        (constant_value(module, codes).double() / ratio).round().clamp(_INT32.min, _INT32.max)
    )
    own = add_constant(module, layer, rescaled.int())
    if isinstance(scale, Node):
        scale = add_constant(module, layer, constant_value(module, scale) * ratio)
    else:
        scale *= ratio
    with module.graph.inserting_before(layer):
        return module.graph.call_function(bias.target, (own, scale, *bias.args[2:]), bias.kwargs)


PASS = Pass(
    on_float=of_the_module(separate_shared_weights),
    on_converted=of_the_module(separate_shared_biases),
)
