"""The compiled partitions of a lowered program."""

from collections.abc import Iterator
from typing import Any

from executorch.exir.backend.utils import get_delegates


def delegates_in(edge: Any) -> Iterator[Any]:
    programs = map(edge.exported_program, edge.methods)
    modules = (it for program in programs for it in program.graph_module.modules())
    for graph_module in (it for it in modules if hasattr(it, "graph")):
        for node in get_delegates(graph_module.graph):
            yield getattr(graph_module, node.target)
