"""Most passes end by tracing the graph again, to refresh its shapes, even if they changed nothing.

That is skipped for a graph that is just as the last trace left it. With XNNPACK it is done a dozen
times for each partition.
"""

from typing import Any

from executorch.exir.pass_base import ExportPass, _ExportPassBase
from torch.fx import Graph, GraphModule
from torch.fx.passes.infra.pass_base import PassResult

_retrace = _ExportPassBase.call
_HOOKS = {it for it in dir(ExportPass) if not it.startswith("__")} - {"call", "_abc_impl"}
_last_traced: list[tuple[Any, ...]] = []


def _parts(graph: Graph) -> list[tuple[Any, ...]]:
    """Any edit of a node replaces one of these objects."""
    return [(it, it.name, it.target, it.args, it.kwargs, it.meta.get("val")) for it in graph.nodes]


def _is_as_traced(graph: Graph) -> bool:
    before, now = _last_traced, _parts(graph)
    pairs = (pair for nodes in zip(before, now, strict=True) for pair in zip(*nodes, strict=True))
    return len(before) == len(now) and all(one is other for one, other in pairs)


def _only_traces(kind: type) -> bool:
    """Other passes do their work in the hooks that tracing calls."""
    own = {name for base in kind.__mro__ if base not in ExportPass.__mro__ for name in vars(base)}
    return issubclass(kind, ExportPass) and own.isdisjoint(_HOOKS)


def _retrace_if_needed(self: Any, module: GraphModule) -> PassResult:
    is_flat = not any(isinstance(it, GraphModule) for it in module.children())
    if is_flat and _only_traces(type(self)) and _is_as_traced(module.graph):
        return PassResult(module, True)
    result = _retrace(self, module)
    _last_traced[:] = _parts(result.graph_module.graph)
    return result


def apply() -> None:
    _ExportPassBase.call = _retrace_if_needed
