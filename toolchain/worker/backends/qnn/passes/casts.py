"""In a quantized QNN graph, a cast to float takes the quantized type of the tensor after it.

QNN's Cast then copies the integer into the quantized code, so 1 comes out as one step of the
scale, which is nearly zero. A bool's cast is refused instead, and splits the graph in two.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from executorch.backends.qualcomm.utils.constants import QCOM_ENCODING, QCOM_QUANT_ATTRS
from torch.fx import GraphModule, Node

from toolchain.protocol.results import Repair
from toolchain.worker.core.upstream import require_fit
from toolchain.worker.graph.editing import add_op
from toolchain.worker.graph.nodes import op_name, repair_of
from toolchain.worker.graph.on_cpu import can_hide, hide
from toolchain.worker.graph.program import Program
from toolchain.worker.passes.base import Pass, Use

MADE_FOR = {"executorch": ("1.4.0", "1.6.0")}
_CASTS = ("to", "type_as", "_to_copy", "_to_dim_order_copy")
_PROMOTING = ("add", "sub", "rsub", "mul", "div", "true_divide")


def _source_of_cast(node: Node) -> torch.dtype | None:
    """The integer or bool type that `node` turns into float32, if it does."""
    if node.op != "call_function" or op_name(node) not in _CASTS:
        return None
    source = node.args[0].meta["val"].dtype
    is_to_float = node.meta["val"].dtype == torch.float32
    return source if is_to_float and not source.is_floating_point else None


def cast_bytes_on_the_cpu(module: GraphModule, precision: str) -> list[Repair]:
    """QNN takes a uint8 tensor for a quantized one without a scale, so it never gets to see one."""
    repairs = []
    for node in list(module.graph.nodes):
        sources = [it for it in node.all_input_nodes if _dtype(it) == torch.uint8]
        if not sources or _dtype(node) != torch.float32 or not can_hide(node):
            continue
        if _source_of_cast(node):
            if precision.startswith("16a"):  # there QNN itself leaves the cast to the CPU
                continue
            hide(node)
        elif op_name(node) in _PROMOTING:
            for source in sources:
                cast = add_op(node, torch.ops.aten.to.dtype, source, torch.float32)
                node.replace_input_with(source, cast)
                hide(cast)
        else:
            continue
        for source in sources:
            _hide_the_way_to(source)
        repairs.append(repair_of("cast", node, "uint8 becomes float on the CPU"))
    return repairs


def _hide_the_way_to(node: Node) -> None:
    if _dtype(node) == torch.uint8 and can_hide(node):
        hide(node)
        for source in node.all_input_nodes:
            _hide_the_way_to(source)


def _dtype(node: Node) -> torch.dtype | None:
    return getattr(node.meta.get("val"), "dtype", None)


def select_instead_of_bool_casts(module: GraphModule) -> list[Repair]:
    """Before the graph is annotated."""
    repairs = []
    for node in module.graph.nodes:
        if _source_of_cast(node) == torch.bool:
            node.target, node.kwargs = torch.ops.aten.where.Scalar, {}
            node.args = (node.args[0], 1.0, 0.0)
            repairs.append(repair_of("cast", node, "bool to float became a choice of 1.0 or 0.0"))
    return repairs


@contextmanager
def quantize_after_integer_casts() -> Iterator[list[Repair]]:
    """Make the coming lowering cast to real floats, and quantize those as it does inputs.

    That is right for any integer, not just for masks. The list fills as the lowering runs.
    """
    require_fit("casts on QNN", MADE_FOR, lambda: "call" in vars(_input_pass()))
    repairs: list[Repair] = []
    quantize_inputs = _input_pass().call

    def call(self: Any, module: GraphModule) -> Any:
        for node in list(module.graph.nodes):
            if node.meta.get(QCOM_QUANT_ATTRS) and (source := _source_of_cast(node)):
                _quantize_after(node)
                name = str(source).removeprefix("torch.")
                repairs.append(
                    repair_of("cast", node, f"{name} to float is quantized after the cast")
                )
        return quantize_inputs(self, module)

    with patch.object(_input_pass(), "call", call):
        yield repairs


def _input_pass() -> Any:
    return importlib.import_module("executorch.backends.qualcomm._passes.insert_io_qdq").InsertIOQDQ


def _quantize_after(cast: Node) -> None:
    encoding = cast.meta.pop(QCOM_QUANT_ATTRS)
    names = ("scale", "zero_point", "quant_min", "quant_max", "dtype")
    with cast.graph.inserting_after(cast):
        arguments = (cast, *(encoding[name] for name in names))
        quantize = cast.graph.call_function(encoding[QCOM_ENCODING], arguments)
    quantize.meta = {"val": cast.meta["val"].to(encoding["dtype"]), QCOM_QUANT_ATTRS: encoding}
    cast.replace_all_uses_with(quantize, lambda user: user is not quantize)


def _repair(program: Program, use: Use) -> list[Repair]:
    repairs = cast_bytes_on_the_cpu(program.module, use.quantization["precision"])
    is_static = use.quantization["kind"] == "static"
    return repairs + (select_instead_of_bool_casts(program.module) if is_static else [])


PASS = Pass(on_float=_repair, while_lowering=quantize_after_integer_casts)
