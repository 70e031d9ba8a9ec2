"""A range before a ReLU is spent on values that the ReLU throws away.

QNN's compiler fuses the two and never rounds there, so without the cut the quantized graph has a
loss that the file does not.
"""

import math
from collections import defaultdict
from typing import Any

from torch.fx import GraphModule, Node

from toolchain.worker.graph.editing import arguments_of
from toolchain.worker.graph.magnitudes import plain_name
from toolchain.worker.graph.observers import has_range, levels_of, observer_calls, watched
from toolchain.worker.passes.base import Pass, of_the_module

LETS_THROUGH = "lets_through"  # a key of a node's meta
_ALL = (-math.inf, math.inf)
_FIXED = {
    "relu": (0.0, math.inf),
    "relu6": (0.0, 6.0),
    "hardswish": (-3.0, math.inf),
    "hardsigmoid": (-3.0, 3.0),
}
_STATED = {"hardtanh": ("min_val", "max_val"), "clamp": ("min", "max"), "clip": ("min", "max")}


def cut_ranges_at_saturation(module: GraphModule) -> None:
    calls = defaultdict[Any, list[Node]](list)
    for node, observer in observer_calls(module):
        if has_range(observer):
            calls[observer].append(node)
    for observer, nodes in calls.items():
        lows, highs = zip(*(_range_needed(it, nodes) for it in nodes), strict=True)
        observer.min_val = observer.min_val.clamp(min(lows), max(highs))
        observer.max_val = observer.max_val.clamp(min(lows), max(highs))


def _range_needed(node: Node, sharing: list[Node]) -> tuple[float, float]:
    """XNNPACK gives a ReLU6 and the pooling after it the range of the layer before them."""
    (low, high), source = range_that_counts(node), node.args[0]
    while len(before := source.all_input_nodes) == 1 and before[0] in sharing:
        if plain_name(source) in ("relu", "relu6", *_STATED):
            least, most = _lets_through(source)
            return max(low, least), min(high, most)
        source = before[0].args[0]
    return low, high


def range_that_counts(node: Node) -> tuple[float, float]:
    lows, highs = zip(*map(_lets_through, node.users or [node.graph.output_node()]), strict=True)
    return min(lows), max(highs)


def _lets_through(node: Node) -> tuple[float, float]:
    if node.op == "call_module":  # a conversion to another precision
        return range_that_counts(node)
    name = plain_name(node)
    if name in _STATED:
        low, high = (arguments_of(node)[key] for key in _STATED[name])
        if not isinstance(low, Node) and not isinstance(high, Node):
            return -math.inf if low is None else low, math.inf if high is None else high
    if (name == "sigmoid" or _is_a_silu(node)) and (levels := _levels_after(node)):
        reach = math.log(2 * levels)  # from here on a sigmoid is within half a step of its end
        return (-reach, reach) if name == "sigmoid" else (-reach - 2, math.inf)
    stated: tuple[float, float] = node.meta.get(LETS_THROUGH, _FIXED.get(name, _ALL))
    return stated


def _is_a_silu(node: Node) -> bool:
    """A quantizer may have written it as a product."""
    factors = [*map(watched, node.all_input_nodes)] if plain_name(node) == "mul" else []
    gates = [it for it in factors if plain_name(it) == "sigmoid" and watched(it.args[0]) in factors]
    return bool(gates) or plain_name(node) == "silu"


def _levels_after(node: Node) -> int | None:
    """None where its result is not rounded to a fixed range."""
    module = node.graph.owning_module
    observers = [it.op == "call_module" and module.get_submodule(it.target) for it in node.users]
    is_rounded = observers and all(has_range(it) or hasattr(it, "scale") for it in observers)
    return max(map(levels_of, observers)) if is_rounded else None


PASS = Pass(on_calibrated=of_the_module(cut_ranges_at_saturation))
