"""Steps whose shapes or branches depend on the data, which a file with fixed memory cannot hold."""

import traceback

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._sympy.numbers import int_oo

from toolchain.worker.errors import CannotExport
from toolchain.worker.graph.nodes import described, line_in

ADVICE = (
    "Have the model return tensors of fixed size, such as all boxes with their scores, and move "
    "that step into the app."
)


def sized_by_data(module: GraphModule) -> list[Node]:
    """The ops at which a new such size arises."""
    found, known = [], set[object]()
    for node in module.graph.nodes:
        if isinstance(value := node.meta.get("val"), torch.Tensor):
            if (symbols := set(free_unbacked_symbols(value.shape))) - known:
                found.append(node)
            known |= symbols
    return found


def require_bounded_sizes(module: GraphModule) -> None:
    ops = sized_by_data(module)
    sizes = (size.node for op in ops for size in op.meta["val"].shape if not isinstance(size, int))
    if any(it.shape_env.bound_sympy(it.expr).upper >= int_oo for it in sizes):
        raise CannotExport(explanation(ops))


def explanation(ops: list[Node]) -> str:
    listed = "".join(f"\n  {described(op)}" for op in ops[:4])
    return f"the size of a tensor depends on the data:{listed}\n{ADVICE}"


def refusal_to_export(error: Exception) -> CannotExport:
    line = line_in("".join(traceback.format_tb(error.__traceback__)))
    return CannotExport(
        f"a size or a branch depends on the data, at {line}\n{ADVICE} For a branch, `torch.where` "
        f"computes both sides. ({type(error).__name__})"
    )
