"""A range before a ReLU is spent on values that the ReLU throws away.

QNN's compiler fuses the two and never rounds there, so without the cut the quantized graph has a
loss that the file does not.
"""

import math
from collections import Counter

from torch.fx import GraphModule, Node

from toolchain.worker.graph.editing import arguments_of
from toolchain.worker.graph.nodes import op_name
from toolchain.worker.graph.observers import has_range, observer_calls
from toolchain.worker.passes.base import Pass, of_the_module

_FIXED = {"relu": (0.0, math.inf), "relu6": (0.0, 6.0)}
_STATED = {"hardtanh": ("min_val", "max_val"), "clamp": ("min", "max"), "clip": ("min", "max")}


def cut_ranges_at_saturation(module: GraphModule) -> None:
    calls = [(node, it) for node, it in observer_calls(module) if has_range(it)]
    uses = Counter(id(observer) for _, observer in calls)
    for node, observer in calls:
        if uses[id(observer)] == 1:
            low, high = range_that_counts(node)
            observer.min_val = observer.min_val.clamp(low, high)
            observer.max_val = observer.max_val.clamp(low, high)


def range_that_counts(node: Node) -> tuple[float, float]:
    lows, highs = zip(*map(_lets_through, node.users or [node.graph.output_node()]), strict=True)
    return min(lows), max(highs)


def _lets_through(node: Node) -> tuple[float, float]:
    name = op_name(node).removesuffix("_") if node.op == "call_function" else ""
    if name in _STATED:
        low, high = (arguments_of(node)[key] for key in _STATED[name])
        if not isinstance(low, Node) and not isinstance(high, Node):
            return -math.inf if low is None else low, math.inf if high is None else high
    return _FIXED.get(name, (-math.inf, math.inf))


PASS = Pass(on_calibrated=of_the_module(cut_ranges_at_saturation))
