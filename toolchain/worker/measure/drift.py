"""How far a form of the model strays from the module when the driver feeds it its own answers."""

from collections.abc import Mapping
from typing import Any

import torch

from toolchain.worker.core.trees import named_tensors
from toolchain.worker.measure.closeness import sqnr_db


def driven_db(reference: Mapping[str, Any], actual: Mapping[str, Any]) -> float | None:
    """The least SQNR of the later calls' outputs, and of the floats in the driver's result.

    After another choice of a token, a near tie, nothing is comparable, so only the calls up to
    there count.
    """
    pairs: dict[Any, list[tuple[torch.Tensor, torch.Tensor]]] = {}
    free = actual["free_answers"]
    for number in range(len(free) // 2, len(free)):
        wanted, method = reference["answers"][number], reference["judged"][number][0]
        got = free[number][len(free[number]) - len(wanted) :]
        for position, pair in enumerate(zip(wanted, got, strict=True)):
            pairs.setdefault((method, position), []).append(pair)
    if actual["kept_to_the_path"]:
        results = named_tensors(actual["result"])
        for name, tensor in named_tensors(reference["result"]).items():
            pairs[name] = [(tensor, results.get(name, torch.empty(0)))]
    figures = [
        sqnr_db(*(torch.cat([it.flatten() for it in side]) for side in zip(*each, strict=True)))
        for each in pairs.values()
        if all(one.is_floating_point() and one.shape == other.shape for one, other in each)
    ]
    return min(figures, default=None)
