"""Lowering decomposes the graph three times, and the last time there is rarely anything left.

The first run also removes in-place ops, so it always counts. A later one is skipped if the graph
holds no op of its table, as ExecuTorch does itself for partitioners that filter no nodes.
"""

import weakref
from typing import Any

from executorch.exir.graph_module import contains_any_call_fn_target_op
from torch.export import ExportedProgram

_decompose = ExportedProgram.run_decompositions
_decomposed: weakref.WeakSet[ExportedProgram] = weakref.WeakSet()


def _decompose_if_needed(program: ExportedProgram, decomp_table: Any = None, **options: Any) -> Any:
    can_skip = program in _decomposed and decomp_table is not None and not options
    if can_skip and not contains_any_call_fn_target_op(program.graph_module, decomp_table.keys()):
        return program
    result = _decompose(program, decomp_table, **options)
    _decomposed.add(result)
    return result


def apply() -> None:
    ExportedProgram.run_decompositions = _decompose_if_needed
