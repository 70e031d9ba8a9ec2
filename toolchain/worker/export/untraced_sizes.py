"""The sizes within a method's bounds at which one of export's guards does not hold.

There the model may take another path than the graph has. Most guards are harmless, such as that
a size is not 1, so only running both tells.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from toolchain.worker.export.guards import Axis, Guard, Guards, Sizes, compiled
from toolchain.worker.graph.program import Dynamic

# How many sizes a guard is worked out for, and at how many of those the model is then run.
_FOR_A_BRANCH, _FOR_AN_OP = 1_000_000, 5_000
_RUNS_FOR_THE_USERS, _RUNS_FOR_A_LIBRARYS = 32, 2


def untraced_sizes(
    guards: Guards, dynamic: Dynamic, seen: Sequence[Sizes], steps: Mapping[Axis, int]
) -> list[Sizes]:
    """`seen` has the sizes of real calls. `steps` is for axes that take only every nth size."""
    derived = guards.derived
    alike: dict[Any, list[Axis]] = {}  # such as a text and its mask, which an app keeps equal
    for axis in (it for it in dynamic if it not in derived):
        alike.setdefault((*dynamic[axis], *(it[axis] for it in seen)), []).append(axis)
    together, apart = list(alike.values()), [[axis] for axis in dynamic]
    spans = {it: range(low, high + 1, steps.get(it, 1)) for it, (low, high) in dynamic.items()}
    # torch takes for granted that no size is 1, and notes no guard for that.
    found = [guards.example | dict.fromkeys(it, 1) for it in together if 1 in spans[it[0]]]
    found = [guards.completed(it, derived) for it in found]
    for guard in {(it.holds, it.is_the_users): it for it in guards.found}.values():
        found += _failures(guard, guards, together, derived, spans)
        if guard.is_the_users and len(guard.holds.free_symbols) > 1:  # it may compare two axes
            found += _failures(guard, guards, apart, {}, spans)
    fitting = (it for it in found if all(it[axis] in span for axis, span in spans.items()))
    return list({tuple(it.values()): it for it in fitting}.values())


def _failures(
    guard: Guard,
    guards: Guards,
    groups: list[list[Axis]],
    derived: dict[Axis, Any],
    spans: dict[Axis, range],
) -> list[Sizes]:
    """The axes of a group have one size. Those that the guard is not about keep the example's."""
    symbols = guards.symbols
    holds = guard.holds.xreplace({symbols[axis]: it for axis, it in derived.items()})
    holds = holds.xreplace({symbols[axis]: symbols[it[0]] for it in groups for axis in it})
    groups = [it for it in groups if symbols[it[0]] in holds.free_symbols]
    if not groups or len(groups) < len(holds.free_symbols):  # it is about values, not about sizes
        return []
    count = int((_FOR_AN_OP if guard.is_an_ops else _FOR_A_BRANCH) ** (1 / len(groups)))
    numbers = (abs(int(it)) for it in holds.atoms() if it.is_Integer)
    named = {it + near for it in numbers for near in (-1, 0, 1)}
    tried = (_thinned(spans[it[0]], count, named) for it in groups)
    test = compiled(holds, [symbols[it[0]] for it in groups])
    failing = [it for it in itertools.product(*tried) if not test(*it)]
    chosen = _spread(failing, _RUNS_FOR_THE_USERS if guard.is_the_users else _RUNS_FOR_A_LIBRARYS)
    changes = (
        {axis: size for group, size in zip(groups, it, strict=True) for axis in group}
        for it in chosen
    )
    return [guards.completed(guards.example | it, derived) for it in changes]


def _thinned(span: range, count: int, named: set[int]) -> Sequence[int]:
    """A run of neighbours shows each remainder, and a threshold lies at a number that is named."""
    if len(span) <= count:
        return span
    near = (it for it in named if it in span)
    return sorted({*span[: count // 2], *_spread(span, max(2, count // 2)), *near})


def _spread(items: Sequence[Any], count: int) -> Sequence[Any]:
    if len(items) <= count:
        return items
    return [items[n * (len(items) - 1) // (count - 1)] for n in range(count)]
