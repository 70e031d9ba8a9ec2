"""Finding attention masks: -inf or a huge negative, on its way into a softmax and nowhere else.

Such a value takes up the whole quantized range, which leaves nothing for the scores.
"""

from dataclasses import dataclass
from operator import attrgetter

import torch
from torch.fx import Node

from toolchain.worker.graph.nodes import is_float, op_name
from toolchain.worker.graph.program import Program

HUGE_NEGATIVE = -900.0  # masks are written as -1e3, -1e4, -1e9, the type's least value or -inf
ATTENTION = "scaled_dot_product_attention"
_SOFTMAXES = ("softmax", "_softmax", "_safe_softmax")
_CARRIERS = {
    "add", "mul", "div", "baddbmm", "where", "masked_fill", "maximum", "minimum", "max", "min",
    "clamp", "triu", "tril", "cat", "to", "type_as", "clone", "contiguous", "detach", "alias",
    "lift_fresh_copy", "view", "reshape", "expand", "repeat", "unsqueeze", "squeeze", "permute",
    "transpose", "slice", "select", "flatten", "unflatten", "pad",
}  # fmt: skip
_MAKERS = {"full", "full_like", "new_full", "scalar_tensor", "fill"}
_READ_ONLY_ITS_FORM = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}


@dataclass(frozen=True)
class Mask:
    source: Node  # a stored tensor, an input, or an op with the value among its arguments
    value: float
    path: list[Node]  # the ops that carry it
    ends: list[Node]  # the softmaxes and attention ops that it reaches

    @property
    def is_joined_to_scores(self) -> bool:
        return any(op_name(end) != ATTENTION for end in self.ends)


def is_huge(value: object) -> bool:
    return isinstance(value, int | float) and value <= HUGE_NEGATIVE


def find_masks(program: Program) -> list[Mask]:
    module = program.module
    examples = dict(zip(module.graph.find_nodes(op="placeholder"), program.example, strict=True))
    # The app makes these masks, and the pass for caches gives them their depth.
    examples = {n: it for n, it in examples.items() if n not in map(program.input, program.masks)}
    masks = []
    for node in module.graph.nodes:
        stored = attrgetter(node.target)(module) if node.op == "get_attr" else examples.get(node)
        if isinstance(stored, torch.Tensor) and stored.is_floating_point() and stored.numel():
            values = [float(stored.detach().min())]
        else:
            values = (
                [*node.args, *node.kwargs.values()] if _name(node) in _CARRIERS | _MAKERS else []
            )
        if (value := next(filter(is_huge, values), None)) and (mask := _followed(node, value)):
            masks.append(mask)
    return masks


def _followed(source: Node, value: float) -> Mask | None:
    carriers, ends = [source], []
    for carrier in carriers:
        for user in (it for it in carrier.users if it not in carriers and it not in ends):
            if _name(user) in (*_SOFTMAXES, ATTENTION):
                ends.append(user)
            elif _name(user) in _CARRIERS and is_float(user):
                carriers.append(user)
            elif user.op == "output" or (is_float(user) and _name(user) not in _READ_ONLY_ITS_FORM):
                return None
    path = [node for node in carriers if node.op == "call_function"]
    return Mask(source, value, path, ends) if ends and is_float(source) else None


def _name(node: Node) -> str:
    return op_name(node).removesuffix("_") if node.op == "call_function" else ""
