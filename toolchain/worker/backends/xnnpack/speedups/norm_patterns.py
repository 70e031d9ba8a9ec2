"""The quantizer exports twelve small models with a batch norm as patterns, each time it is called.

By then a graph's batch norms have mostly been folded away, and no such pattern can match.
"""

from typing import Any

from executorch.backends.xnnpack.quantizer import xnnpack_quantizer_utils
from torch.fx import GraphModule

from toolchain.worker.graph.nodes import op_name

_annotate = xnnpack_quantizer_utils._do_annotate_conv_bn


def _annotate_if_it_can_match(module: GraphModule, *args: Any, **kwargs: Any) -> Any:
    if any("batch_norm" in op_name(it) for it in module.graph.nodes):
        return _annotate(module, *args, **kwargs)
    module.graph.eliminate_dead_code()
    module.recompile()
    return []


def apply() -> None:
    xnnpack_quantizer_utils._do_annotate_conv_bn = _annotate_if_it_can_match
