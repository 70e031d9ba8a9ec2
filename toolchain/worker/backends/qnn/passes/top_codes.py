"""A tensor's greatest value gets the greatest code of its type, which goes wrong in two types.

The NPU takes a signed 16-bit code as two signed bytes, so one above 0x7F7F comes out 256 too low.
And a float32 rounds the greatest 32-bit code up, so a norm's largest bias changes its sign.
"""

from torch.fx import GraphModule

from toolchain.worker.graph.observers import observer_calls
from toolchain.worker.passes.base import Pass, of_the_module

_GREATEST = {2**15 - 1: 0x7F7F, 2**31 - 1: 2**30}  # that is safe, by the greatest of the type


def leave_the_top_codes_unused(module: GraphModule) -> None:
    for observer in dict.fromkeys(it for _, it in observer_calls(module)):
        if hasattr(observer, "max_val") and (safe := _GREATEST.get(observer.quant_max)):
            observer.max_val = observer.max_val * (observer.quant_max / safe)


PASS = Pass(on_calibrated=of_the_module(leave_the_top_codes_unused))
