"""How large each integer tensor of a method can get."""

import operator
from typing import Any

import torch
from torch.fx import Node

from toolchain.worker.graph.nodes import op_name
from toolchain.worker.graph.program import Program
from toolchain.worker.graph.static_values import constant_nodes, constant_value

_ROOM_FOR_OTHER_INPUTS = 16  # times the example's largest value
_UNKNOWN = 2**15  # for a rounded float, and for a size that varies
_LARGEST = 2**63
_POSITIONS = ("argmax", "argmin", "argsort", "nonzero", "bucketize", "searchsorted")
_WITH_POSITIONS = ("topk", "sort", "max", "min", "kthvalue", "median", "mode")
_NO_LARGER_THAN_THE_FIRST = ("gather", "index", "index_select", "embedding", "take_along_dim")


def dtype_of(node: Any) -> torch.dtype | None:
    return getattr(node.meta.get("val"), "dtype", None) if isinstance(node, Node) else None


def is_integer(node: Any) -> bool:
    dtype = dtype_of(node)
    return bool(dtype and dtype != torch.bool and not (dtype.is_floating_point or dtype.is_complex))


def plain_name(node: Node) -> str:
    """`add` for `add_`, and `lshift` for `__lshift__`."""
    return op_name(node).strip("_") if node.op == "call_function" else ""


def magnitudes(program: Program) -> dict[Node, int]:
    """An input whose example has only 0 and 1 is taken for a mask."""
    module, found = program.module, dict[Node, int]()
    examples = dict(zip(module.graph.find_nodes(op="placeholder"), program.example, strict=True))
    constants = constant_nodes(program)
    for node in module.graph.nodes:
        if dtype_of(node) == torch.bool:
            found[node] = 1
        elif not is_integer(node):
            continue
        elif node in examples:
            largest = _largest(examples[node])
            found[node] = largest * _ROOM_FOR_OTHER_INPUTS if largest > 1 else 1
        elif node in constants:
            found[node] = _largest(constant_value(module, node))
        else:
            found[node] = min(_from_sources(node, found), torch.iinfo(dtype_of(node)).max)
    return found


def _largest(tensor: torch.Tensor) -> int:
    return int(tensor.double().abs().max()) if tensor.numel() else 0


def _count(node: Node) -> int:
    count = node.meta["val"].numel()
    return count if isinstance(count, int) else _UNKNOWN


def _from_sources(node: Node, found: dict[Node, int]) -> int:
    def of(argument: Any) -> int:
        if isinstance(argument, Node):
            return found.get(argument, _UNKNOWN)
        return int(abs(argument)) if isinstance(argument, int | float) else 0

    if node.target is operator.getitem:
        node, item = node.args
        if plain_name(node) in _WITH_POSITIONS and item == 1:
            return _count(node.args[0])
    name, (first, second) = plain_name(node), map(of, (*node.args, None, None)[:2])
    if name in _POSITIONS:
        return max(map(_count, node.all_input_nodes))
    if name in _NO_LARGER_THAN_THE_FIRST:
        return first
    if name in ("sum", "cumsum"):
        return first * _count(node.args[0])
    if name in ("add", "sub", "rsub"):
        return first + second
    if name in ("mul", "square"):
        return first * (second if name == "mul" else first)
    if name == "pow":
        return int(first ** min(second, 64))
    if name in ("lshift", "ilshift", "bitwise_left_shift"):
        return first << min(second, 64)
    if name in ("remainder", "fmod"):
        return second
    if name == "prod":
        return _LARGEST if first > 1 else 1
    return max(map(of, _operands(node)), default=0)


def _operands(node: Node) -> list[Any]:
    """Its tensors, and the numbers that are values and not axes or sizes."""
    schema = getattr(node.target, "_schema", None)
    given = zip(schema.arguments if schema else (), node.args, strict=False)
    numbers = [value for it, value in given if "number" in str(it.type) or "Tensor" in str(it.type)]
    return [*node.all_input_nodes, *numbers]
