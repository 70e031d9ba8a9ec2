"""ExecuTorch's own runtime on this host. For QNN files that means Qualcomm's emulator."""

import importlib
from pathlib import Path
from typing import Any

from executorch.runtime import Runtime


def _runtime() -> Any:
    importlib.import_module("executorch.extension.pybindings.portable_lib")
    importlib.import_module("executorch.kernels.quantized")  # registers the quantized kernels
    return Runtime.get()


def kernel_names() -> set[str]:
    return _runtime().operator_registry.operator_names


class PteRunner:
    def __init__(self, file: Path) -> None:
        self._program = _runtime().load_program(file)
        self._method = self._program.load_method("forward")

    def __call__(self, inputs: tuple[Any, ...]) -> list[Any]:
        return list(self._method.execute(list(inputs)))
