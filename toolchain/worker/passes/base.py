"""What a pass is: a search that adds to the plan, and changes that follow from the plan alone."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch.fx import GraphModule

from toolchain.protocol.jobs import Quantization
from toolchain.protocol.results import Repair
from toolchain.worker.graph.program import Methods, Program

if TYPE_CHECKING:
    from toolchain.worker.backends.base import Backend
    from toolchain.worker.passes.study import Study


@dataclass(frozen=True)
class Use:
    """What the plan says to one pass."""

    backend: "Backend"
    quantization: Quantization
    options: dict[str, Any]
    found: Any  # by its own search, and None before that
    findings: dict[str, Any]  # of all passes, by name
    method: str = ""


Change = Callable[[Program, Use], list[Repair] | None]


@dataclass(frozen=True, kw_only=True)
class Pass:
    """A change says what it repaired. They are listed in the order of their moments."""

    search: Callable[["Study", Use], Any] | None = None  # gives JSON, which the plan keeps
    on_float: Change | None = None
    precisions: Callable[[Use], dict[str, str]] | None = None  # for single nodes, by their names
    on_observed: Change | None = None  # the observers are in, and have seen nothing
    on_calibrated: Change | None = None
    on_converted: Change | None = None
    on_weights: Callable[[Methods, Use], list[Repair]] | None = None  # may replace a method
    while_lowering: Callable[[], AbstractContextManager[list[Repair]]] | None = None
    on_lowered: Callable[[Any], list[Repair]] | None = None  # takes the EdgeProgramManager
    # What it will round, where no observer shows that. An override that changes neither is idle.
    rounds: Callable[[Program, Use], object] | None = None


def of_the_module(change: Callable[[GraphModule], list[Repair] | None]) -> Change:
    return lambda program, _: change(program.module)
