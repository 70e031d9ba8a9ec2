"""On which axis a layer's channels lie, also after their values were moved."""

import math
from typing import Any

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from toolchain.worker.graph.editing import arguments_of
from toolchain.worker.graph.magnitudes import plain_name
from toolchain.worker.graph.observers import watched

RESHAPES = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze")
COPIES = ("contiguous", "clone", "detach", "alias", "to")
_DROPOUTS = ("dropout", "feature_dropout")


def channel_axis(layer: Node) -> int:
    weight = watched(arguments_of(layer)["weight"])
    return int(layer.meta["val"].dim() - weight.meta["val"].dim() + 1)


def axis_after(node: Node, source: Node, axis: int) -> int | None:
    """Where the channels lie after an op that only moves values. None after any other."""
    name, before, after = plain_name(node), source.meta["val"].shape, node.meta["val"].shape
    if node.args[0] is not source:
        return None
    if name in COPIES or (name in _DROPOUTS and not arguments_of(node)["train"]):
        return axis
    if name == "permute":
        return [it % len(before) for it in node.args[1]].index(axis)
    if name == "transpose":
        one, other = (it % len(before) for it in node.args[1:3])
        return int({one: other, other: one}.get(axis, axis))
    for place, size in enumerate(after if name in RESHAPES else ()):
        inner = math.prod(after[place + 1 :]), math.prod(before[axis + 1 :])
        if are_equal(size, before[axis]) and are_equal(*inner):
            return place
    return None


def are_equal(one: Any, other: Any) -> bool:
    return statically_known_true(one == other)
