"""Holding a lowered method to the dtypes and shapes that its export returns."""

from typing import Any, NamedTuple

import torch
from executorch.exir.dialects._ops import ops
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind, TensorArgument
from torch.fx import Node

from toolchain.worker.core.calls import qualified
from toolchain.worker.core.errors import BackendFault
from toolchain.worker.graph.editing import add_op
from toolchain.worker.graph.program import Methods

# Without details, so that `locate` knows the fault again in a part of the model.
OTHER_FORM = "the backend changes the dtype or the shape of an output"


class Form(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int | None, ...]  # None for a size that varies

    def __str__(self) -> str:
        sizes = ", ".join("any" if it is None else str(it) for it in self.shape)
        return f"{str(self.dtype).removeprefix('torch.')} [{sizes}]"


Forms = dict[str, list[tuple[str, Form]]]  # each method's outputs, with their names


def output_forms(methods: Methods) -> Forms:
    """Before the methods are quantized, since a quantizer's own passes may change them."""
    forms = Forms()
    for method, program in methods.items():
        names = [qualified(method, it) for it in (*program.outputs, *program.carried)]
        results = program.module.graph.output_node().args[0]
        forms[method] = list(zip(names, map(_form_of, results), strict=True))
    return forms


def restore_forms(edge: Any, forms: Forms) -> None:
    """Raises a BackendFault where no exact conversion leads back."""
    for method, wanted in forms.items():
        lowered: ExportedProgram = edge.exported_program(method)
        output, specs = lowered.graph.output_node(), lowered.graph_signature.output_specs
        results = list(output.args[0])
        places = [n for n, it in enumerate(specs) if it.kind == OutputKind.USER_OUTPUT]
        for place, (name, form) in zip(places, wanted, strict=True):
            restored = _restored(results[place], form, output)
            if not _fits(got := _form_of(restored), form):
                raise BackendFault(OTHER_FORM) from TypeError(
                    f"{name} is {form} in the model, and would be {got} in the file"
                )
            results[place], specs[place].arg = restored, TensorArgument(restored.name)
        if results != list(output.args[0]):
            output.args = (tuple(results),)
            lowered.graph_module.recompile()


def _form_of(node: Node) -> Form:
    value = node.meta["val"]
    return Form(value.dtype, tuple(it if isinstance(it, int) else None for it in value.shape))


def _fits(got: Form, wanted: Form) -> bool:
    sizes = zip(got.shape, wanted.shape, strict=False)
    is_alike = got.dtype == wanted.dtype and len(got.shape) == len(wanted.shape)
    return is_alike and all(one == other or None in (one, other) for one, other in sizes)


def _restored(node: Node, wanted: Form, before: Node) -> Node:
    got = _form_of(node)
    if got.dtype != wanted.dtype and _converts_exactly(got.dtype, wanted.dtype):
        cast = ops.edge.dim_order_ops._to_dim_order_copy.default
        order = list(node.meta["val"].dim_order())
        node = add_op(before, cast, node, dtype=wanted.dtype, dim_order=order)
    long_axes = [[size for size in it.shape if size != 1] for it in (got, wanted)]
    if got.shape != wanted.shape and long_axes[0] == long_axes[1] and None not in got.shape:
        node = add_op(before, ops.edge.aten.view_copy.default, node, list(wanted.shape))
    return node


def _converts_exactly(got: torch.dtype, wanted: torch.dtype) -> bool:
    """Floats in place of integers may have been rounded already, and integers may be codes."""
    is_one_kind = got.is_floating_point == wanted.is_floating_point
    return is_one_kind and torch.promote_types(got, wanted) == wanted
