"""State in a plain attribute or a global, which export takes for a constant."""

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch

from toolchain.worker.core.calls import Call
from toolchain.worker.core.errors import CannotExport
from toolchain.worker.graph.nodes import line_of
from toolchain.worker.models.attributes import Attributes
from toolchain.worker.runners.eager import EagerRunner

CURE = (
    'Make it a buffer of a fixed shape in `__init__`, as in `self.register_buffer("memory", '
    "torch.zeros(1, 16))`, and write to it with `self.memory.copy_(...)`. Or return it, and take "
    "it back as an input."
)
_MOST_NAMED = 3
_ROUNDS = 16  # a counter may not matter at once


def require_no_hidden_state(
    runner: EagerRunner, earlier: Sequence[Call], probes: Sequence[Call]
) -> None:
    """Many models note or cache things in attributes. Only what changes an answer is state."""
    runner.reset()
    attributes = Attributes(runner.module, with_globals=True)

    def reset() -> None:
        attributes.restore()
        runner.reset_buffers()

    for probe in probes:
        reset()
        for call in earlier:
            runner.answer(call)
        if not (changed := attributes.changed()):
            break
        rounds = _ROUNDS if attributes.has_counted() else 1
        afterwards = [_outcome(runner, probe) for _ in range(rounds)]
        reset()
        fresh = _outcome(runner, probe)
        if not all(_are_equal(fresh, it) for it in afterwards):
            reset()
            raise _refusal(runner, attributes, earlier, changed)
    reset()


def _outcome(runner: EagerRunner, call: Call) -> list[torch.Tensor] | type[Exception]:
    """With the buffers as they are at first, and the attributes as they are now."""
    runner.reset_buffers()
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        try:
            return [*runner.answer(call), *runner.buffers()]
        except Exception as error:  # such as from an attribute that another method sets
            return type(error)


def _are_equal(one: Any, other: Any) -> bool:
    if not (isinstance(one, list) and isinstance(other, list)):
        return one is other
    return len(one) == len(other) and all(
        a.shape == b.shape and torch.allclose(a.double(), b.double(), 1e-4, 1e-6, equal_nan=True)
        for a, b in zip(one, other, strict=True)
    )


def _refusal(
    runner: EagerRunner, attributes: Attributes, calls: Sequence[Call], changed: list[str]
) -> CannotExport:
    lines: dict[str, str] = {}

    def follow(frame: FrameType, event: str, _: object) -> Any:
        last = line_of(frame)

        def note(frame: FrameType, event: str, _: object) -> Any:
            nonlocal last
            if len(lines) < len(changed):
                for name in attributes.changed():
                    lines.setdefault(name, str(last))
            last = line_of(frame)
            return note

        return note if last else None

    sys.settrace(follow)
    try:
        for call in calls:
            runner.answer(call)
    finally:
        sys.settrace(None)
    listed = "".join(f"\n  {name}, set at {line}" for name, line in [*lines.items()][:_MOST_NAMED])
    place = "in a plain attribute" if changed[0].startswith("self.") else "outside the module"
    return CannotExport(
        f"the model keeps state {place}, which the file would not have:"
        f"{listed or ' ' + ', '.join(changed[:_MOST_NAMED])}\n{CURE}"
    )
