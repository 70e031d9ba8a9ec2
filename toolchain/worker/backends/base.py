"""What the stages need from a backend."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from executorch.exir import ExecutorchBackendConfig
from torch.fx import Node

from toolchain.protocol.jobs import LockedSdk, Quantization
from toolchain.protocol.results import Traffic
from toolchain.worker.graph.on_cpu import can_hide, hide
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.program import Methods
from toolchain.worker.runners.host import HostRunner


@dataclass(frozen=True, kw_only=True)
class Lowered:
    edge: Any  # an EdgeProgramManager
    config: ExecutorchBackendConfig = field(default_factory=ExecutorchBackendConfig)
    refusals: dict[str, str] = field(default_factory=dict)  # why a node or an op stays on the CPU
    traffic: dict[str, Traffic] = field(default_factory=dict)  # by method
    held_as: torch.dtype | None = None  # the cache that the app holds, unless that is in floats
    finish: Callable[[bytes], bytes] = bytes  # a last change to the serialized file


class Backend(ABC):
    @abstractmethod
    def quantizer(
        self, quantization: Quantization, observer: Any, overrides: Overrides, soc: str | None
    ) -> Any:
        """A PT2E quantizer, or None if the passes do all the work."""

    @abstractmethod
    def lower(
        self, methods: Methods, quantization: Quantization, soc: str | None, options: dict[str, Any]
    ) -> Lowered:
        """Partition and compile. The options are those that its description lists."""

    def set_up(self, sdk: LockedSdk | None) -> None:
        """Check the backend's libraries, and apply its patches and speedups."""
        return None

    def keep_in_float(self, node: Node) -> None:
        """Before the graph is annotated: this op is to be computed without quantizing."""
        if can_hide(node):
            hide(node)

    def runner(self, file: Path) -> HostRunner:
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
