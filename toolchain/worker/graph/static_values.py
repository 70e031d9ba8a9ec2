"""The value of a node that depends on no input, such as a weight or a reshaped one."""

from operator import attrgetter, getitem
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from toolchain.worker.core.errors import InputError
from toolchain.worker.graph.program import Program


def constant_value(module: GraphModule, node: Node) -> Any:
    if node.op == "get_attr":
        return attrgetter(node.target)(module)
    if node.op == "call_module":  # an observer
        return constant_value(module, node.args[0])
    if node.op != "call_function":
        raise InputError(
            f"a weight is computed from the input {node.name}, so it cannot be quantized for "
            "each channel. Set `per_channel: false` on the target."
        )
    args, kwargs = map_arg((node.args, node.kwargs), lambda arg: constant_value(module, arg))
    return node.target(*args, **kwargs)


def constant_nodes(program: Program) -> set[Node]:
    """Those with the same value in every call: no input, chance or write reaches them."""
    nodes, found = program.module.graph.nodes, set[Node]()
    written = {it for node in nodes for it in _written_by(node)}
    changing = {it.target for it in written if it.op == "get_attr"}
    for node in nodes:
        if node.op == "get_attr":
            is_cache = any(f".{node.target}".endswith(f".{it}") for it in program.caches)
            is_constant = not is_cache and node.target not in changing
        else:
            is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            is_constant = node.op == "call_function" and not is_random and node not in written
        if is_constant and found.issuperset(node.all_input_nodes):
            found.add(node)
    return found


def _written_by(node: Node) -> list[Node]:
    """The tensor that an op changes in place, and those that it is a view of."""
    schema = getattr(node.target, "_schema", None)
    if not (schema and schema.is_mutable):
        return []
    given = zip(schema.arguments, node.args, strict=False)
    found = [arg for it, arg in given if it.alias_info and isinstance(arg, Node)]
    for each in found:
        if each.target is getitem or getattr(each.target, "is_view", False):
            found.append(each.args[0])
    return found
