"""What the stages need from a backend."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from torch.fx import GraphModule

from toolchain.protocol import Graph, Quantization
from toolchain.worker.data.samples import Inputs
from toolchain.worker.graph.overrides import Overrides


@dataclass
class Lowered:
    edge: Any  # an EdgeProgramManager
    config: Any  # its ExecutorchBackendConfig
    refusals: dict[str, str]  # why the backend left a node or an op to the CPU
    repairs: list[dict[str, Any]]


class Backend(Protocol):
    def set_up(self, graph: Graph) -> None:
        """Check the backend's libraries and apply its fixes."""

    def repair(self, module: GraphModule, options: Quantization) -> list[dict[str, Any]]:
        """Change the float graph before it is annotated, and say what changed."""

    def quantizer(
        self, options: Quantization, observer: Any, overrides: Overrides, soc: str | None
    ) -> Any:
        """A PT2E quantizer."""

    def lower(
        self, module: GraphModule, example: Inputs, options: Quantization, soc: str | None
    ) -> Lowered:
        """Partition and compile."""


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
