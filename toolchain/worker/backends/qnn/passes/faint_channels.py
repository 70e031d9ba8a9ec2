"""A strided depthwise layer at `16a8w` gives noise in all its channels if one of them is faint.

That is so where a step of the result is 2**15 to 2**16 steps of that channel's sum, or far more.
Coarser weights avoid it, and move the channel by no more than a few steps of 16 bits.
"""

import torch
from torch.fx import GraphModule, Node

from toolchain.worker.graph.editing import arguments_of
from toolchain.worker.graph.magnitudes import plain_name
from toolchain.worker.graph.observers import has_range, levels_of
from toolchain.worker.passes.base import Pass, of_the_module

_MOST_STEPS = 2**14  # with room for a fused activation's wider range


def coarsen_faint_channels(module: GraphModule) -> None:
    for node in filter(_is_strided_and_grouped, module.graph.nodes):
        around = (*node.args[:2], next(iter(node.users)))
        if any(it.op != "call_module" for it in around):
            continue
        source, weight, result = (module.get_submodule(it.target) for it in around)
        if has_range(weight) or not levels_of(weight) <= 2**8 < levels_of(source):
            continue
        least = result.calculate_qparams()[0] / source.calculate_qparams()[0] / _MOST_STEPS
        weight.max_val = torch.maximum(weight.max_val, least * weight.quant_max)


def _is_strided_and_grouped(node: Node) -> bool:
    given = arguments_of(node) if plain_name(node) in ("conv1d", "conv2d") and node.users else {}
    return bool(given) and given["groups"] > 1 and max(given["stride"]) > 1


PASS = Pass(on_calibrated=of_the_module(coarsen_faint_channels))
