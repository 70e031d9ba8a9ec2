"""More room in the ranges of a model that will meet far more kinds of input than it is shown.

At 16 bits, twice the range costs next to nothing, except where a text's first token has taken up
most of it already.
"""

from collections import defaultdict
from typing import Literal

from torch.fx import GraphModule

from toolchain.protocol.signatures import FEW_FOR_RANGES
from toolchain.worker.core.calls import qualified
from toolchain.worker.graph.nodes import follows_inputs, op_name
from toolchain.worker.graph.observers import has_range, levels_of, observer_calls, watched
from toolchain.worker.graph.program import Methods

Ranges = dict[str, list[float]]
_Kind = Literal["as seen", "open", "shares"]

_LEAST_ROOM, _MOST_ROOM = 1.125, 2.0
_MOST_OVER_THE_USUAL = 16  # up to here, a range gets all the room


def with_room(ranges: Ranges, methods: Methods, samples: int) -> Ranges:
    if any(it.held for it in methods.values()):
        return for_unseen_tokens(ranges, methods)
    if samples >= FEW_FOR_RANGES:
        return ranges
    names = (
        qualified(method, node)
        for method, program in methods.items()
        for node, kind in _watched(program.module).items()
        if kind == "open"
    )
    return ranges | {name: [it * _MOST_ROOM for it in ranges[name]] for name in names}


def for_unseen_tokens(ranges: Ranges, methods: Methods) -> Ranges:
    """One clipped value can ruin a token, and every later one reads it from the cache.

    A language model's steps are one graph at two sizes, so they also share each range.
    """
    alike, widened = defaultdict[str, set[str]](set), dict(ranges)
    kinds: dict[str, _Kind] = {}
    for method, program in ((name, it) for name, it in methods.items() if it.held):
        for node, kind in _watched(program.module).items():
            name = qualified(method, node)
            alike[key := node if program.masks else name].add(name)
            kinds |= {key: kind} if kind != "as seen" else {}
    for key, names in alike.items():
        lows, highs = zip(*(ranges[it] for it in names), strict=True)
        reaches, room = [max(-low, high) for low, high in zip(lows, highs, strict=True)], 1.0
        if kinds.get(key) == "open" and max(reaches):
            # The step of one token never gets a text's first.
            room = min(
                _MOST_ROOM, max(_LEAST_ROOM, _MOST_OVER_THE_USUAL * min(reaches) / max(reaches))
            )
        ends = (0.0, 1.0) if kinds.get(key) == "shares" else (min(lows) * room, max(highs) * room)
        widened |= {it: list(ends) for it in names}
    return widened


def _watched(module: GraphModule) -> dict[str, _Kind]:
    """Each tensor that has a range. An open one has bits to spare, and may exceed that range."""
    calls = [(watched(node), it) for node, it in observer_calls(module) if has_range(it)]
    moving = follows_inputs(module)
    kinds: dict[object, _Kind] = {it: "open" for _, it in calls if levels_of(it) > 2**8}
    kinds |= {it: "as seen" for node, it in calls if node not in moving}
    # Any place may get all of the attention, and none can get more.
    kinds |= {it: "shares" for node, it in calls if op_name(node) in ("softmax", "_safe_softmax")}
    return {node.name: kinds.get(it, "as seen") for node, it in calls}
