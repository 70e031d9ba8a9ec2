"""The NPU takes a signed 16-bit code as two signed bytes, and those end at 0x7F7F.

A greater code comes out 256 too low. The quantizer gives one to each channel's largest weight.
"""

import torch
from torch.fx import GraphModule

from toolchain.worker.graph.observers import observer_calls
from toolchain.worker.passes.base import Pass, of_the_module

_GREATEST = 0x7F7F


def leave_the_top_codes_unused(module: GraphModule) -> None:
    for observer in dict.fromkeys(it for _, it in observer_calls(module)):
        if observer.dtype == torch.int16 and hasattr(observer, "max_val"):
            observer.max_val = observer.max_val * (observer.quant_max / _GREATEST)


PASS = Pass(on_calibrated=of_the_module(leave_the_top_codes_unused))
