"""A hardsigmoid's result has fixed steps. An input on the matching steps is rounded only once."""

from collections import defaultdict
from typing import Any

import torch
from torch.fx import GraphModule, Node

from toolchain.worker.graph.magnitudes import plain_name
from toolchain.worker.graph.observers import has_range, levels_of, observer_calls
from toolchain.worker.passes.base import Pass, of_the_module


def match_the_steps(module: GraphModule) -> None:
    observers, readers = dict(observer_calls(module)), defaultdict[Any, list[Node]](list)
    for node, observer in observers.items():
        readers[observer] += node.users
    for observer, nodes in readers.items():
        if has_range(observer) and all(plain_name(it) == "hardsigmoid" for it in nodes):
            results = [observers.get(user) for it in nodes for user in it.users]
            levels = {levels_of(it) if hasattr(it, "scale") else None for it in results}
            if levels == {levels_of(observer)}:
                ends = (-3.0, 3 - 6 / levels_of(observer))
                observer.min_val, observer.max_val = map(torch.tensor, ends)


PASS = Pass(on_calibrated=of_the_module(match_the_steps))
