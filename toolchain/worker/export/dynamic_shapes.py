"""Refusing a method that has no one graph for all the sizes that the recipe states."""

import traceback
from collections.abc import Sequence

from toolchain.worker.core.errors import CannotExport
from toolchain.worker.export.guards import Guard, Guards
from toolchain.worker.graph.nodes import line_in
from toolchain.worker.graph.program import Dynamic

_MOST_NAMED = 3


def require_whole_bounds(guards: Guards, dynamic: Dynamic, method: str, names: list[str]) -> None:
    """torch narrows an axis to what the example's path through the code allows, in silence."""
    for (position, axis), (least, most) in dynamic.items():
        low, high = guards.spans.get((position, axis), (most, most))
        if low == high or low > max(least, 2) or high < most:
            holds = f"a size of {low}" if low == high else f"sizes from {low} to {high}"
            outside = int(high + 1 if high < most else low - 1)
            alike = (it for it in guards.example if dynamic[it] == [least, most])
            causes = guards.failing_at(guards.example | dict.fromkeys(alike, outside))
            finding = (
                f"axis {axis} of {names[position]} may be {least} to {most}, and the export of "
                f"{method} holds only for {holds}."
            )
            raise refusal(finding, causes, dynamic)


def refusal(finding: str, causes: Sequence[Guard], dynamic: Dynamic) -> CannotExport:
    # An op may ask about a size merely to choose a layout, so a branch is the likelier cause.
    causes = [it for it in causes if it.is_recurrent or not it.is_an_ops] or causes
    places = list(dict.fromkeys(it.place for it in causes))[:_MOST_NAMED]
    listed = " It depends on the size:" + "".join(f"\n  {it}" for it in places) if places else ""
    return CannotExport(f"{finding}{listed}\n{_advice(causes, dynamic)}")


def refusal_to_export(method: str, error: Exception, dynamic: Dynamic) -> CannotExport:
    line = line_in("".join(traceback.format_tb(error.__traceback__)))
    said = str(error).strip().partition("\n")[0][:300]
    return CannotExport(
        f"{method} exports only with fixed sizes{f', because of {line}' if line else ''}\n"
        f"{type(error).__name__}: {said}\nDuring export a dynamic size is a symbol, and no number. "
        f"Either write that step with tensor operations, or {_list_sizes(dynamic)}.",
    )


def _list_sizes(dynamic: Dynamic) -> str:
    least, most = max(it[0] for it in dynamic.values()), min(it[1] for it in dynamic.values())
    example = sorted({(least + most + 1) // 2, most})
    return f"list `sizes` on the target, such as `sizes: {example}`, to get one method for each"


def _advice(causes: Sequence[Guard], dynamic: Dynamic) -> str:
    sizes = _list_sizes(dynamic)
    if any(it.is_recurrent for it in causes):
        return (
            f"A file holds a recurrent layer as a fixed number of steps. Either {sizes}, or give "
            "the method one step, and keep the hidden state in a buffer."
        )
    if causes and all(it.is_an_ops for it in causes):
        return f"torch exports that op only for some sizes. Either {sizes}, or narrow the bounds."
    return (
        "Export follows one path through a branch or loop. Either write that step so that it is "
        f"the same at every size, or {sizes}."
    )
