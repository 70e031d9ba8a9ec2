"""The ops that put tensors side by side, and those that only move values about."""

from torch.fx import Node

from toolchain.worker.graph.nodes import is_float, op_name

_JOINS = {
    "cat", "concat", "concatenate", "stack", "hstack", "vstack", "dstack", "column_stack",
    "slice_scatter", "select_scatter", "index_put", "index_copy",
}  # fmt: skip
_CASTS = {"to", "type_as", "_to_copy"}
_MOVES = {
    "view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute",
    "transpose", "t", "numpy_T", "mT", "movedim", "swapaxes", "contiguous", "clone", "detach",
    "alias", "copy", "select", "slice", "narrow", "split", "split_with_sizes", "chunk", "unbind",
    "getitem", "expand", "repeat", "flip", "gather", "index", "index_select", "take_along_dim",
}  # fmt: skip


def _name(node: Node) -> str:
    return op_name(node).removesuffix("_") if node.op == "call_function" else ""


def is_a_join(node: Node) -> bool:
    return _name(node) in _JOINS and is_float(node)


def is_a_cast(node: Node) -> bool:
    return _name(node) in _CASTS


def moves_values(node: Node) -> bool:
    """Each of its floats is one of its inputs', unchanged."""
    if _name(node) == "getitem":
        return is_float(node) and moves_values(node.args[0])
    is_a_move = _name(node) in _JOINS | _MOVES or (is_a_cast(node) and is_float(node.args[0]))
    return is_a_move and is_float(node)


def holds_integers(node: Node) -> bool:
    """Ids that stand among floats, such as a detection's class."""
    while moves_values(node) and not is_a_join(node) and isinstance(node.args[0], Node):
        node = node.args[0]
    return not is_float(node) or (is_a_cast(node) and not is_float(node.args[0]))
