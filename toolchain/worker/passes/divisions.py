"""ExecuTorch's own kernels get some divisions of integers wrong, whatever the backend.

`%` takes the sign of the dividend, as in C. `fmod` and a division towards zero pass through a
double. A shift by a number has no kernel. Floor division is exact, so it stands in for them all.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from executorch.exir.dialects._ops import ops
from torch.fx import GraphModule, Node

from toolchain.protocol.results import Repair
from toolchain.worker.graph.editing import add_op
from toolchain.worker.graph.magnitudes import dtype_of, is_integer, plain_name
from toolchain.worker.graph.nodes import repair_of
from toolchain.worker.graph.on_cpu import IS_KEPT_ON_CPU
from toolchain.worker.passes.base import Pass
from toolchain.worker.passes.integers import ROUNDINGS

aten = ops.edge.aten
Add = Callable[..., Node]


def divide_exactly(edge: Any) -> list[Repair]:
    """Once all that a backend takes is delegated."""
    repairs = []
    for name in sorted(edge.methods):
        lowered = edge.exported_program(name)
        module: GraphModule = lowered.graph_module
        faulty = {node: form for node in module.graph.nodes if (form := _exact_form(node))}
        for node, form in faulty.items():
            add = partial(_add_for, node)
            exact = form(add, *_operands(node, add))
            with module._set_replace_hook(lowered.graph_signature.get_replace_hook()):
                node.replace_all_uses_with(exact)
            if not node.meta.get(IS_KEPT_ON_CPU):  # else it is on the record already
                repairs.append(repair_of("integer", node, "it is written in a form that is exact"))
            module.graph.erase_node(node)
        if faulty:
            module.recompile()
    return repairs


def _exact_form(node: Node) -> Callable[[Add, Node, Node], Node] | None:
    if node.op != "call_function":
        return None
    if node.target in (aten.div.Tensor, aten.div.Scalar):
        is_rounded = any(is_integer(it) or plain_name(it) in ROUNDINGS for it in node.users)
        return _true_quotient if is_rounded else None
    if not is_integer(node):  # a number's remainder by a tensor has no kernel
        return _float_remainder if node.target == aten.remainder.Scalar_Tensor else None
    name = plain_name(node)
    if name == "div" and node.kwargs.get("rounding_mode") == "trunc":
        return _towards_zero
    if name in ("lshift", "rshift") and isinstance(node.args[1], int):
        return _product if name == "lshift" else _floor
    return {"remainder": _remainder, "fmod": _fmod}.get(name)


def _add_for(node: Node, op: Any, *args: Any, **kwargs: Any) -> Node:
    added = add_op(node, op, *args, **kwargs)
    added.meta[IS_KEPT_ON_CPU] = True
    return added


def _operands(node: Node, add: Add) -> list[Node]:
    """Both as tensors of the result's dtype."""
    dtype, (first, second) = dtype_of(node), node.args[:2]

    def tensor(operand: Any) -> Node:
        if not isinstance(operand, Node) or not dtype_of(operand):  # a number, or a size
            return add(aten.scalar_tensor.default, operand, dtype=dtype)
        cast = ops.edge.dim_order_ops._to_dim_order_copy.default
        return operand if dtype_of(operand) == dtype else add(cast, operand, dtype=dtype)

    return [tensor(first), tensor(2**second if plain_name(node).endswith("shift") else second)]


def _floor(add: Add, dividend: Node, divisor: Node) -> Node:
    return add(aten.div.Tensor_mode, dividend, divisor, rounding_mode="floor")


def _product(add: Add, first: Node, second: Node) -> Node:
    return add(aten.mul.Tensor, first, second)


def _towards_zero(add: Add, dividend: Node, divisor: Node) -> Node:
    signs = [add(aten.sign.default, it) for it in (dividend, divisor)]
    sizes = map(partial(_product, add), signs, (dividend, divisor))
    return _product(add, _floor(add, *sizes), _product(add, *signs))


def _remainder(add: Add, dividend: Node, divisor: Node) -> Node:
    return add(aten.sub.Tensor, dividend, _product(add, _floor(add, dividend, divisor), divisor))


def _fmod(add: Add, dividend: Node, divisor: Node) -> Node:
    whole = _product(add, _towards_zero(add, dividend, divisor), divisor)
    return add(aten.sub.Tensor, dividend, whole)


def _true_quotient(add: Add, dividend: Node, divisor: Node) -> Node:
    """The plain kernel multiplies by the reciprocal, so a whole quotient can fall just short."""
    return add(aten.div.Tensor_mode, dividend, divisor, rounding_mode=None)


def _float_remainder(add: Add, dividend: Node, divisor: Node) -> Node:
    return add(aten.remainder.Tensor, dividend, divisor)


PASS = Pass(on_lowered=divide_exactly)
