"""XNNPACK's lowering quantizes a zero pad after a quantized op, even if a float op follows.

Such a file does not load. The lowering leaves a pad with any other value alone, so the pad gets
a value that is not zero in Python and is exactly zero as a float32.
"""

import torch
from torch.fx import GraphModule

from toolchain.protocol.results import Repair
from toolchain.worker.graph.editing import arguments_of
from toolchain.worker.graph.nodes import op_name, repair_of
from toolchain.worker.passes.base import Pass, of_the_module

_PADS = (torch.ops.aten.pad.default, torch.ops.aten.constant_pad_nd.default)
_ZERO_AS_FLOAT32 = 1e-50


def keep_pads_in_float(module: GraphModule) -> list[Repair]:
    repairs, dequantize = [], torch.ops.quantized_decomposed.dequantize_per_tensor.default
    for pad in module.graph.nodes:
        if pad.target not in _PADS or pad.args[0].target != dequantize:
            continue
        given = arguments_of(pad)
        is_zeros = given.get("mode", "constant") == "constant" and not given["value"]
        is_quantized = any(op_name(it).startswith("quantize") for it in pad.users)
        if is_zeros and min(given["pad"]) >= 0 and not is_quantized:
            pad.args, pad.kwargs = tuple((given | {"value": _ZERO_AS_FLOAT32}).values()), {}
            repairs.append(repair_of("padding", pad, "it stays float, like the op after it"))
    return repairs


PASS = Pass(on_converted=of_the_module(keep_pads_in_float))
