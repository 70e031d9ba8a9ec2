"""Stores the position codes that a model computes from its sizes alone, as DETR and T5 do.

Each step of them would be quantized by itself, and run in every call, mostly on the CPU.
"""

from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_symbols

from toolchain.protocol.results import Repair
from toolchain.worker.graph.editing import add_constant, arguments_of
from toolchain.worker.graph.nodes import op_name, repair_of
from toolchain.worker.graph.program import Program
from toolchain.worker.graph.static_values import constant_nodes
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.masks import ATTENTION

_CURVES = {"sin", "cos", "log"}
_MOST_ELEMENTS = 2**21


def _store(program: Program, use: Use) -> list[Repair]:
    module, constant = program.module, constant_nodes(program)
    made, curved = dict[Node, None](), set[Node]()  # from no stored tensor, and through a curve
    for node in (it for it in module.graph.nodes if it in constant and it.op == "call_function"):
        if made.keys() >= set(node.all_input_nodes):
            made[node] = None
            if op_name(node) in _CURVES or curved.intersection(node.all_input_nodes):
                curved.add(node)
    values: dict[Node, Any] = {}

    def value_of(node: Node) -> Any:
        if node not in values:
            args, kwargs = map_arg((node.args, node.kwargs), value_of)
            values[node] = node.target(*args, **kwargs)
        return values[node]

    repairs = []
    for node in (it for it in made if it in curved and _is_small(it)):
        readers = [it for it in node.users if it not in made and it.op != "output"]
        if readers:
            stored = add_constant(
                module, node, value_of(node).clone(memory_format=torch.contiguous_format)
            )
            for reader in readers:
                reader.replace_input_with(node, stored)
            repairs.append(repair_of("positions", node, "it is computed once, and stored"))
    for node in (it for it in module.graph.nodes if op_name(it) == ATTENTION):
        mask = arguments_of(node)["attn_mask"]
        if (
            mask in made
            and _is_small(mask)
            and value_of(mask).dtype == torch.bool
            and value_of(mask).all()
        ):
            node.args, node.kwargs = map_arg(
                (node.args, node.kwargs),
                {it: it for it in node.all_input_nodes if it is not mask}.get,
            )
            repairs.append(repair_of("positions", node, "its mask hid nothing, and is gone"))
    for node in reversed(made) if repairs else ():
        if not node.users:  # also the checks of dtypes, which would keep the rest alive
            module.graph.erase_node(node)
    return repairs


def _is_small(node: Node) -> bool:
    value = node.meta.get("val")
    return (
        isinstance(value, torch.Tensor)
        and not free_symbols(value)
        and value.numel() <= _MOST_ELEMENTS
    )


PASS = Pass(on_float=_store)
