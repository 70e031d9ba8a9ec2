"""Several passes on the way to the edge dialect retrace the whole graph to replace a few ops.

Each is skipped for a graph without those ops. The names and shapes that a retrace would refresh
are refreshed by the passes after them.
"""

from collections.abc import Callable
from typing import Any

import torch
from executorch.exir import passes
from executorch.exir.program import _program
from torch._export.passes.replace_view_ops_with_view_copy_ops_pass import is_view_op
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult


def _is_view(node: Node) -> bool:
    op = node.target
    if not isinstance(op, torch._ops.OpOverload):
        return False
    return op.is_view or is_view_op(op._schema) or op is torch.ops.aten._unsafe_view.default


def _is_symbolic(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool)


def _takes_a_number_for_a_tensor(node: Node) -> bool:
    if not hasattr(node.target, "_schema"):
        return False
    parameters = node.target._schema.arguments
    given = dict(zip((it.name for it in parameters), node.args, strict=False)) | dict(node.kwargs)
    tensors = (given.get(it.name) for it in parameters if isinstance(it.type, torch.TensorType))
    return any(it is not None and not isinstance(it, Node) for it in tensors)


def _may_mix_types(node: Node) -> bool:
    if getattr(node.target, "_opname", None) not in _PROMOTING:
        return False
    values = (it.meta.get("val") for it in (node, *node.all_input_nodes))
    dtypes = {getattr(it, "dtype", None) for it in values}
    return dtypes != {torch.float32} or _takes_a_number_for_a_tensor(node)


_PROMOTING = ("add", "sub", "mul", "div", "minimum", "cat", "stack")
_CHANGES: dict[type, Callable[[Node], bool]] = {
    _program.ReplaceViewOpsWithViewCopyOpsPass: _is_view,
    passes.NormalizeTransposePass: _is_view,
    passes.ReplaceBrokenOpsWithFunctionalOpsPass: _is_view,
    passes.SymToTensorPass: _is_symbolic,
    passes.ScalarToTensorPass: _takes_a_number_for_a_tensor,
    _program.RemoveMixedTypeOperators: _may_mix_types,
}


def _only_with_work(kind: Any, changes: Callable[[Node], bool]) -> None:
    retrace = kind.call

    def call(self: Any, module: GraphModule) -> Any:
        graphs = (it.graph for it in module.modules() if isinstance(it, GraphModule))
        if any(changes(node) for graph in graphs for node in graph.nodes):
            return retrace(self, module)
        return PassResult(module, False)

    kind.call = call


def apply() -> None:
    for kind, changes in _CHANGES.items():
        _only_with_work(kind, changes)
