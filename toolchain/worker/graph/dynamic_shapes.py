"""Whether an exported method takes all the sizes that the recipe states."""

from typing import Any

import torch
from torch.export import ExportedProgram

from toolchain.worker.errors import RecipeMismatch
from toolchain.worker.graph.nodes import line_in
from toolchain.worker.graph.program import Dynamic


def require_whole_bounds(
    exported: ExportedProgram, dynamic: Dynamic, method: str, names: list[str]
) -> None:
    """torch narrows an axis to what the example's path through the code allows, in silence."""
    own = exported.graph_signature.user_inputs
    values = [
        it.meta["val"] for it in exported.graph.find_nodes(op="placeholder") if it.name in own
    ]
    for (position, axis), (least, most) in dynamic.items():
        size, shape_env = values[position].shape[axis], values[position].fake_mode.shape_env
        low = high = size
        if isinstance(size, torch.SymInt):
            span = shape_env.bound_sympy(size.node.expr)
            low, high = span.lower, span.upper
        if low > max(least, 2) or high < most:
            holds = f"a size of {low}" if low == high else f"sizes from {low} to {high}"
            raise RecipeMismatch(
                f"axis {axis} of {names[position]} may be {least} to {most}, and the export of "
                f"{method} holds only for {holds}{_cause(shape_env)}\nNarrow the bounds, or write "
                "the method so that no branch, loop or fixed shape depends on that size."
            )


def _cause(shape_env: Any) -> str:
    frames = (guard.sloc.maybe_user_loc or guard.sloc.framework_loc for guard in shape_env.guards)
    stacks = (
        f'File "{it.filename}", line {it.lineno}, in {it.name}\n{it.line}'
        for it in frames
        if hasattr(it, "filename")
    )
    lines = list(dict.fromkeys(filter(None, map(line_in, stacks))))
    return ". It was narrowed at:" + "".join(f"\n  {it}" for it in lines[:3]) if lines else "."
