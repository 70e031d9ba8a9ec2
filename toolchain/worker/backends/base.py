"""What the stages need from a backend."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from executorch.exir import ExecutorchBackendConfig
from torch.fx import GraphModule, Node

from toolchain.protocol.jobs import LockedSdk, Quantization
from toolchain.protocol.results import Repair, Traffic
from toolchain.worker.core.calls import Call
from toolchain.worker.graph.on_cpu import can_hide, hide
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.program import Methods, Program
from toolchain.worker.passes.observed_integers import stop_observing_integers
from toolchain.worker.runners import Runner
from toolchain.worker.runners.host import HostRunner


@dataclass(frozen=True, kw_only=True)
class Lowered:
    edge: Any  # an EdgeProgramManager
    config: ExecutorchBackendConfig = field(default_factory=ExecutorchBackendConfig)
    refusals: dict[str, str] = field(default_factory=dict)  # why a node or an op stays on the CPU
    repairs: list[Repair] = field(default_factory=list)
    traffic: dict[str, Traffic] = field(default_factory=dict)  # by method
    finish: Callable[[bytes], bytes] = bytes  # a last change to the serialized file


class Backend(ABC):
    @abstractmethod
    def quantizer(
        self, options: Quantization, observer: Any, overrides: Overrides, soc: str | None
    ) -> Any:
        """A PT2E quantizer, or None if `round_weights` does all the work."""

    @abstractmethod
    def lower(self, methods: Methods, options: Quantization, soc: str | None) -> Lowered:
        """Partition and compile."""

    def set_up(self, sdk: LockedSdk | None) -> None:
        """Check the backend's libraries, and apply its patches and speedups."""
        return None

    def repair(self, program: Program, options: Quantization) -> list[Repair]:
        """Change the float graph before it is annotated, and say what changed."""
        return []

    def keep_in_float(self, node: Node) -> None:
        """Before the graph is annotated: this op is to be computed without quantizing."""
        if can_hide(node):
            hide(node)

    def adjust_observers(self, module: GraphModule, options: Quantization) -> None:
        """Change the observers of a prepared graph."""
        stop_observing_integers(module)

    def repair_converted(self, module: GraphModule, options: Quantization) -> list[Repair]:
        """Change the quantized graph before it is lowered, and say what changed."""
        return []

    def rounded_layers(self, module: GraphModule, options: Quantization) -> object:
        """Which layers `round_weights` would change, and how."""
        return None

    def sensitivities(
        self, methods: Methods, options: Quantization, calls: Iterable[Call]
    ) -> dict[str, float]:
        """What `round_weights` needs to know from the calibration samples."""
        return {}

    def round_weights(
        self, methods: Methods, options: Quantization, sensitivities: dict[str, float]
    ) -> tuple[Methods, list[Repair]]:
        """Quantize what needs no ranges."""
        return methods, []

    def runner(self, file: Path) -> Runner:
        return HostRunner(file)


@contextmanager
def captured_log(name: str) -> Iterator[list[str]]:
    """Partitioners give their reasons only in log lines."""
    lines: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            lines.append(record.getMessage())

    logger, collector = logging.getLogger(name), Collector()
    logger.setLevel(logging.DEBUG)
    logger.addHandler(collector)
    try:
        yield lines
    finally:
        logger.removeHandler(collector)
