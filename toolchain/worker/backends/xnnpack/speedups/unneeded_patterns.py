"""XNNPACK exports six small models as patterns to search for, several seconds in each process.

Two are attention, which cannot match a graph without a softmax. The other four are the upsampling
op itself, and the pass leaves such a match as it is.
"""

from types import SimpleNamespace
from typing import Any

from executorch.backends.xnnpack._passes import convert_to_sdpa, convert_to_upsample_bilinear2d
from executorch.backends.xnnpack.partition.graphs import sdpa
from torch.fx import GraphModule

from toolchain.worker.graph.nodes import op_name

_NO_PATTERNS = SimpleNamespace(get_graphs=list, get_graphs_dict=dict)
_search_for_attention = convert_to_sdpa.ConvertToSDPAPass.call


def _search_if_it_can_match(self: Any, module: GraphModule) -> Any:
    can_match = "_softmax" in map(op_name, module.graph.nodes)
    convert_to_sdpa.sdpa = sdpa if can_match else _NO_PATTERNS
    return _search_for_attention(self, module)


def apply() -> None:
    convert_to_sdpa.ConvertToSDPAPass.call = _search_if_it_can_match
    convert_to_upsample_bilinear2d.bilinear_2d = _NO_PATTERNS
