"""XNNPACK exports six small models as patterns to search for, even where none can match.

That takes several seconds in each process. Every pattern holds one telltale op, so a graph
without that op gets no patterns.
"""

from types import SimpleNamespace
from typing import Any

from executorch.backends.xnnpack._passes import convert_to_sdpa, convert_to_upsample_bilinear2d
from executorch.backends.xnnpack.partition.graphs import bilinear_2d, sdpa
from torch.fx import GraphModule

from toolchain.worker.model import op_name

TELLTALES = {bilinear_2d: "index", sdpa: "_softmax"}

_NO_PATTERNS = SimpleNamespace(get_graphs=list, get_graphs_dict=dict)
_PASSES = [
    (module, search, search.call, patterns)
    for module, search, patterns in (
        (convert_to_sdpa, convert_to_sdpa.ConvertToSDPAPass, sdpa),
        (
            convert_to_upsample_bilinear2d,
            convert_to_upsample_bilinear2d.ConvertToUpsampleBilinear2d,
            bilinear_2d,
        ),
    )
]


def _only_if_it_can_match(module: Any, original: Any, patterns: Any) -> Any:
    def call(self: Any, graph_module: GraphModule) -> Any:
        can_match = TELLTALES[patterns] in map(op_name, graph_module.graph.nodes)
        setattr(
            module, patterns.__name__.rpartition(".")[2], patterns if can_match else _NO_PATTERNS
        )
        return original(self, graph_module)

    return call


def apply() -> None:
    for module, search, original, patterns in _PASSES:
        search.call = _only_if_it_can_match(module, original, patterns)
