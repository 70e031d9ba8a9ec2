"""XNNPACK computes a softmax in float anyway, so the sum of scores and mask stays float too."""

from torch.fx import Node

from toolchain.protocol.results import Repair
from toolchain.worker.graph.nodes import STAYS_FLOAT, op_name, repair_of
from toolchain.worker.graph.program import Program
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.masks import find_masks

_QUANTIZED_OPS = ("add", "mul", "cat")
_BEYOND_OBSERVERS = -1e18  # its square is no longer a float32


def keep_masks_in_float(program: Program, _: Use) -> list[Repair]:
    marked: dict[Node, None] = {}
    for mask in find_masks(program):
        # A mask by itself has two values, which eight bits hold exactly.
        if mask.is_joined_to_scores or mask.value < _BEYOND_OBSERVERS:
            ops = (it for it in mask.path if op_name(it).removesuffix("_") in _QUANTIZED_OPS)
            marked |= dict.fromkeys(ops)
    for node in marked:
        node.meta[STAYS_FLOAT] = True
    return [
        repair_of("mask", node, "it carries a huge negative, and stays float") for node in marked
    ]


PASS = Pass(on_float=keep_masks_in_float)
