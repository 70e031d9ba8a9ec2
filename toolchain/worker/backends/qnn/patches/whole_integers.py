"""The lowering narrows int64 inputs and constants for all their readers, also those on the CPU.

An input loses its upper half, and a constant is taken for a float. Hidden ops get them whole.
"""

import importlib
from functools import cache
from typing import Any

import torch
from torch.fx import GraphModule

from toolchain.worker.core.upstream import require_fit
from toolchain.worker.graph.magnitudes import dtype_of
from toolchain.worker.graph.on_cpu import is_hidden

MADE_FOR = {"executorch": ("1.6.0",)}


@cache
def apply() -> None:
    require_fit("int64 on QNN", MADE_FOR, lambda: "_cast_constant_to_int32" in vars(_narrowing()))
    narrow = _narrowing()._cast_constant_to_int32

    def narrow_for_the_npu(self: Any, module: GraphModule) -> None:
        hidden = {node: node.args for node in module.graph.nodes if is_hidden(node)}
        read = (source for node in hidden for source in node.all_input_nodes)
        wide = {it: it.meta["val"] for it in read if dtype_of(it) == torch.int64}
        narrow(self, module)
        for node, arguments in hidden.items():
            narrowed, node.args = node.all_input_nodes, arguments
            for cast in (it for it in narrowed if not it.users):
                module.graph.erase_node(cast)
        for source, value in wide.items():
            source.meta["val"] = value

    _narrowing()._cast_constant_to_int32 = narrow_for_the_npu


def _narrowing() -> Any:
    return importlib.import_module("executorch.backends.qualcomm._passes.i64_to_i32").I64toI32
