"""What export assumed of the dynamic sizes, and where in the model it did so."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy.printers import PythonPrinter

from toolchain.worker.core.calls import Inputs
from toolchain.worker.graph.nodes import is_users_file, line_of

Axis = tuple[int, int]  # an input's position, and one of its axes
Sizes = dict[Axis, int]
_TORCH = str(Path(torch.__file__).parent)
# Python's own use of a size passes through these alone. Any other file of torch's is an op's.
_OF_SYMBOLS = ("/torch/__init__.py", "/torch/fx/experimental/", "/torch/utils/_stats.py")


@dataclass(frozen=True)
class Guard:
    holds: Any  # a sympy condition on the sizes
    line: str | None
    layer: str | None  # the innermost, as in `encoder.lstm (LSTM)`
    is_recurrent: bool
    is_an_ops: bool  # one of torch's ops asked, and no branch or loop of the model's
    is_the_users: bool  # a branch or loop in the recipe's own code

    @property
    def place(self) -> str:
        parts = (self.layer and f"in {self.layer}", self.line and f"at {self.line}")
        return ", ".join(filter(None, parts)) or "in the model"


@dataclass(frozen=True)
class Guards:
    found: list[Guard] = field(default_factory=list)
    symbols: dict[Axis, Any] = field(default_factory=dict)
    example: Sizes = field(default_factory=dict)
    spans: dict[Axis, tuple[Any, Any]] = field(default_factory=dict)  # that the export holds for
    # The axes that follow from others, as a mask's length does from the text's.
    derived: dict[Axis, Any] = field(default_factory=dict)

    def completed(self, sizes: Sizes, derived: dict[Axis, Any]) -> Sizes:
        values = {self.symbols[axis]: size for axis, size in sizes.items()}
        return sizes | {axis: int(it.xreplace(values)) for axis, it in derived.items()}

    def failing_at(self, sizes: Sizes) -> list[Guard]:
        symbols, values = list(self.symbols.values()), [sizes[axis] for axis in self.symbols]
        about_sizes = (it for it in self.found if it.holds.free_symbols <= set(symbols))
        return [it for it in about_sizes if not compiled(it.holds, symbols)(*values)]


class GuardWatch:
    """torch's own note of a guard's place is often inside torch, and has no layer."""

    def __init__(self) -> None:
        self._found: list[Guard] = []
        self._sizes: dict[Axis, Any] = {}

    @contextmanager
    def watching(self, inputs: Inputs, model: torch.nn.Module) -> Iterator[None]:
        """Takes the tracer's inputs."""
        for position, tensor in enumerate(inputs):
            for axis, size in enumerate(tensor.shape):
                if isinstance(size, torch.SymInt):
                    self._sizes[position, axis] = size.node
        found, names = self._found, {id(module): path for path, module in model.named_modules()}

        class Noting(list[Any]):
            def append(self, guard: Any) -> None:
                super().append(guard)
                found.append(_located(guard.expr, names))

        shape_envs = [it.shape_env for it in self._sizes.values()][:1]  # they all have the same
        for each in shape_envs:
            each.guards = Noting(each.guards)
        try:
            yield
        finally:
            for each in shape_envs:
                each.guards = list(each.guards)

    def guards(self) -> Guards:
        """Once the export is done."""
        symbols = {axis: it._expr for axis, it in self._sizes.items()}
        spans = {axis: it.shape_env.bound_sympy(it.expr) for axis, it in self._sizes.items()}
        changed = {axis: it.expr for axis, it in self._sizes.items() if it.expr != it._expr}
        own = set(symbols.values())
        return Guards(
            found=self._found,
            symbols=symbols,
            example={axis: int(it.hint) for axis, it in self._sizes.items()},
            spans={axis: (it.lower, it.upper) for axis, it in spans.items()},
            derived={axis: it for axis, it in changed.items() if set() < it.free_symbols <= own},
        )


def compiled(holds: Any, symbols: Sequence[Any]) -> Callable[..., bool]:
    """As torch itself works out a guard. sympy would take minutes for a million sizes."""
    names = ", ".join(map(str, symbols))
    function = eval(f"lambda {names}: {PythonPrinter().doprint(holds)}", dict(SYMPY_INTERP))

    def test(*sizes: int) -> bool:
        try:
            return bool(function(*sizes))
        except (ArithmeticError, ValueError):  # an earlier guard kept the example from this
            return False

    return test


def _located(holds: Any, names: dict[int, str]) -> Guard:
    frames = list(_callers())
    files = [it.f_code.co_filename for it in frames]
    asker = next(it for it in files if not any(part in it for part in _OF_SYMBOLS))
    owners = (it.f_locals.get("self") for it in frames)
    layer = next((it for it in owners if names.get(id(it))), None)
    return Guard(
        holds=holds,
        line=next(filter(None, map(line_of, frames)), None),
        layer=None if layer is None else f"{names[id(layer)]} ({type(layer).__name__})",
        is_recurrent=isinstance(layer, torch.nn.RNNBase),
        is_an_ops=asker.startswith(_TORCH),
        is_the_users=is_users_file(asker),
    )


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_filename != __file__:
            yield frame
        frame = frame.f_back
