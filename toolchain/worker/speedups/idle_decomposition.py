"""Lowering decomposes the graph three times, and the last time there is rarely anything left.

The first run also removes in-place ops, so it always counts. A later one is skipped if the graph
holds no op of its table, as ExecuTorch does itself for partitioners that filter no nodes. In a
transformer those are often just ops that become one other op, and are replaced where they stand.
"""

import weakref
from typing import Any

import torch
from executorch.exir.graph_module import contains_any_call_fn_target_op
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

aten = torch.ops.aten
_decompose = ExportedProgram.run_decompositions
_STAYS_AS_IT_IS = {aten.sym_size.int}  # although it is in the table
_decomposed: weakref.WeakSet[ExportedProgram] = weakref.WeakSet()


def _holds_any(program: ExportedProgram, ops: set[Any]) -> bool:
    return contains_any_call_fn_target_op(program.graph_module, ops)


def _as_one_op(node: Node) -> tuple[Any, tuple[Any, ...]] | None:
    value = node.meta.get("val")
    if node.kwargs or not isinstance(value, torch.Tensor) or not value.dim():
        return None
    if node.target is aten._unsafe_view.default:
        return aten.view.default, node.args
    if node.target is aten.softmax.int and len(node.args) == 2:
        return aten._softmax.default, (*node.args, False)
    if node.target is aten.transpose.int:
        axes, (one, other) = [*range(value.dim())], node.args[1:]
        axes[one], axes[other] = axes[other], axes[one]
        return (aten.permute.default, (node.args[0], axes)) if axes != sorted(axes) else None
    return None


def _decompose_if_needed(program: ExportedProgram, decomp_table: Any = None, **options: Any) -> Any:
    can_skip = program in _decomposed and decomp_table is not None and not options
    if can_skip and not _holds_any(program, decomp_table.keys() - _STAYS_AS_IT_IS):
        return program
    is_flat = not any(isinstance(it, GraphModule) for it in program.graph_module.children())
    if can_skip and is_flat:
        nodes = [it for it in program.graph.nodes if it.op == "call_function"]
        nodes = [it for it in nodes if it.target in decomp_table]
        if all(equals := [*map(_as_one_op, nodes)]) and not program.range_constraints:
            for node, equal in zip(nodes, filter(None, equals), strict=True):
                node.target, node.args = equal
            program.graph_module.recompile()
            return program
    result = _decompose(program, decomp_table, **options)
    _decomposed.add(result)
    return result


def apply() -> None:
    ExportedProgram.run_decompositions = _decompose_if_needed
