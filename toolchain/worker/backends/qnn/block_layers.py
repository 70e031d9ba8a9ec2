"""The compiler gets most linear layers wrong whose weights have a scale for each block.

It mixes up the scales of later channels, or crashes. The equal 1x1 convolutions come out right.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from toolchain.worker.graph.work import shape_of

aten, _ROUNDING = torch.ops.aten, torch.ops.quantized_decomposed


def as_convolutions(module: GraphModule) -> None:
    """In a converted graph that is about to be lowered, so the new nodes need no notes."""
    graph, images = module.graph, dict[Node, Node]()
    layers = graph.find_nodes(op="call_function", target=aten.linear.default)
    if not (layers := [it for it in layers if _is_by_block(it.args[1])]):
        return
    for layer in layers:
        (source, weight, *bias), (result,) = layer.args, layer.users
        _give_four_axes(module, weight)
        shape, codes = shape_of(layer), source.args[0]
        with graph.inserting_before(layer):
            if codes not in images:
                rows = _rounded(
                    source, aten.reshape.default, source, [1, 1, -1, shape_of(source)[-1]]
                )
                images[codes] = _rounded(source, aten.permute.default, rows, [0, 3, 1, 2])
            image = _rounded(result, aten.conv2d.default, images[codes], weight, *bias)
            rows = _rounded(result, aten.permute.default, image, [0, 2, 3, 1])
            layer.replace_all_uses_with(graph.call_function(aten.reshape.default, (rows, shape)))
    graph.eliminate_dead_code()
    module.recompile()


def _is_by_block(weight: Node) -> bool:
    return weight.target is torch.ops.torchao.dequantize_affine.default


def _give_four_axes(module: GraphModule, weight: Node) -> None:
    for stored in weight.all_input_nodes:
        setattr(module, stored.target, getattr(module, stored.target)[..., None, None])
    weight.update_arg(1, [*weight.args[1], 1, 1])


def _rounded(like: Node, op: Any, *args: Any) -> Node:
    """The op's result, with the range of an op that quantizes or dequantizes."""
    call, form = like.graph.call_function, like.args[1:]
    codes = call(_ROUNDING.quantize_per_tensor.default, (call(op, args), *form))
    return call(_ROUNDING.dequantize_per_tensor.default, (codes, *form))
