"""Lowering decomposes the graph three times, and the last time there is rarely anything left.

The first run also removes in-place ops, so it always counts. A later one is skipped if the graph
holds no op of its table, as ExecuTorch does itself for partitioners that filter no nodes.
"""

import weakref
from typing import Any

import torch
from executorch.exir.graph_module import contains_any_call_fn_target_op
from torch.export import ExportedProgram

_decompose = ExportedProgram.run_decompositions
_STAYS_AS_IT_IS = {torch.ops.aten.sym_size.int}  # although it is in the table
_decomposed: weakref.WeakSet[ExportedProgram] = weakref.WeakSet()


def _holds_any(program: ExportedProgram, ops: set[Any]) -> bool:
    return contains_any_call_fn_target_op(program.graph_module, ops)


def _decompose_if_needed(program: ExportedProgram, decomp_table: Any = None, **options: Any) -> Any:
    can_skip = program in _decomposed and decomp_table is not None and not options
    if can_skip and not _holds_any(program, decomp_table.keys() - _STAYS_AS_IT_IS):
        return program
    result = _decompose(program, decomp_table, **options)
    _decomposed.add(result)
    return result


def apply() -> None:
    ExportedProgram.run_decompositions = _decompose_if_needed
