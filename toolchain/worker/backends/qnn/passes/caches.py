"""Ranges for a KV cache that the app holds, and for the masks that it makes.

The app copies a cache's codes from one method's outputs to another's inputs, so all of those need
one range. It marks a hidden place with a mask's lowest code, whatever that stands for.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node

from toolchain.worker.core.calls import qualified
from toolchain.worker.graph.nodes import op_name
from toolchain.worker.graph.observers import watched
from toolchain.worker.graph.program import Program
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.ranges import Calibration
from toolchain.worker.passes.saturation import LETS_THROUGH
from toolchain.worker.passes.study import Study

_MARGIN = 20  # a hidden place keeps at most e^-20 of the weight


def _ranges_of_the_cache(study: Study, use: Use) -> dict[str, list[float]] | None:
    if not study.job["script"]["traced"].get("app_holds_the_cache"):
        return None
    found: dict[str, list[float]] = {}
    for method, program in study.once(Calibration).methods.items():
        for name in program.held:
            node = qualified(method, watched(program.result(name)).name)
            ends = [*use.findings["ranges"].get(node, ()), *found.get(name, ())]
            found |= {name: [min(ends), max(ends)]} if ends else {}
    return found


def _set_ranges(program: Program, use: Use) -> None:
    for name, (low, high) in (use.found or {}).items():
        nodes = [watched(program.result(name))] if name in program.held else []
        if name in program.inputs:
            nodes += [program.input(name), *_readers(program.input(name))]
        for node in nodes:
            _set(node, low, high)
    for name in program.masks:
        _make_shallow(program.input(name))


def _make_shallow(mask: Node) -> None:
    """Only as deep as the scores need. Their sums saturate a little below the lowest score."""
    path, depth = [mask], _MARGIN
    for reader in (it for node in path for it in _readers(node)):
        path += [reader] if op_name(reader) == "repeat" else []
        for scores in _observers(watched(reader.args[0])) if op_name(reader) == "add" else ():
            low, high = min(0.0, float(scores.min_val)), max(0.0, float(scores.max_val))
            _set(reader, low - _MARGIN, high)
            for softmax in _readers(reader):
                softmax.meta[LETS_THROUGH] = (low - _MARGIN, math.inf)
            depth = max(depth, math.ceil(high - low) + _MARGIN)
    for node in path:
        _set(node, -depth, 0)


def _readers(node: Node) -> Iterator[Node]:
    for user in node.users:
        if user.op == "call_module":
            yield from _readers(user)
        elif user.op == "call_function":
            yield user


def _observers(node: Node) -> list[Any]:
    calls = (it for it in node.users if it.op == "call_module")
    return [node.graph.owning_module.get_submodule(it.target) for it in calls]


def _set(node: Node, low: float, high: float) -> None:
    for observer in _observers(node):
        observer.min_val, observer.max_val = torch.tensor(float(low)), torch.tensor(float(high))


PASS = Pass(search=_ranges_of_the_cache, on_calibrated=_set_ranges)
