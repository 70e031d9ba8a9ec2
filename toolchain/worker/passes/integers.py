"""Finding the floats that stand for integers, which no quantized range keeps exact."""

import operator

import torch
from torch.fx import Node

from toolchain.worker.graph.editing import arguments_of
from toolchain.worker.graph.magnitudes import dtype_of, is_integer, plain_name
from toolchain.worker.graph.nodes import is_float
from toolchain.worker.graph.on_cpu import is_hidden
from toolchain.worker.graph.program import Program

ROUNDINGS = ("floor", "ceil", "trunc", "round", "frac")
_DIVISIONS = ("remainder", "fmod", "floor_divide")
# The ops through which a float is still just an integer in another form.
_ARITHMETIC = {
    "to", "to_copy", "type_as", "add", "sub", "rsub", "mul", "div", "true_divide", "reciprocal",
    "neg", "abs", "clamp", "view", "reshape", "flatten", "squeeze", "unsqueeze", "permute",
    "transpose", "expand", "contiguous", "clone", "select", "slice", "cat", "stack",
    *ROUNDINGS, *_DIVISIONS,
}  # fmt: skip


def is_division(node: Node) -> bool:
    if plain_name(node) in ("div", "divide"):
        return arguments_of(node).get("rounding_mode") is not None
    return plain_name(node) in _DIVISIONS


def integers_as_floats(
    program: Program, constants: set[Node], largest: dict[Node, int]
) -> list[Node]:
    """The ops from integers alone, through floats, to a rounding, a decision or an output.

    So `(index / width).floor()` counts, and the way from a picture's bytes to a layer does not.
    """
    derived: dict[Node, None] = {}
    for node in program.module.graph.nodes:
        if not is_float(node) or node in constants:
            continue
        if is_hidden(node) or node.target is operator.getitem or plain_name(node) in _ARITHMETIC:
            read = node.args[:1] if plain_name(node) == "type_as" else node.all_input_nodes
            sources = [it for it in read if it not in constants]
            if sources and all(it in derived or _counts(it, largest) for it in sources):
                derived[node] = None
    needed = {user for node in derived for user in node.users if _needs_exact_floats(user)}
    needed |= {it for it in derived if plain_name(it) in ROUNDINGS}
    for node in reversed(derived):
        if not needed.isdisjoint(node.users):
            needed.add(node)
    return [it for it in program.module.graph.nodes if it in needed and it.op == "call_function"]


def _counts(node: Node, largest: dict[Node, int]) -> bool:
    """Neither a mask, whose two values any range holds, nor a picture."""
    is_mask = largest.get(node, 0) <= 1
    return is_integer(node) and dtype_of(node) != torch.uint8 and not is_mask


def _needs_exact_floats(node: Node) -> bool:
    is_decision = dtype_of(node) is not None and not is_float(node)
    return node.op == "output" or is_hidden(node) or is_decision or is_division(node)
