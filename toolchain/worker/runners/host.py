"""ExecuTorch's own runtime on this host. For an NPU's file that means its emulator."""

import importlib
from pathlib import Path
from typing import Any

import torch
from executorch.runtime import Runtime

from toolchain.worker.calls import Call


def _runtime() -> Any:
    importlib.import_module("executorch.extension.pybindings.portable_lib")
    importlib.import_module("executorch.kernels.quantized")  # registers the quantized kernels
    return Runtime.get()


def kernel_names() -> set[str]:
    return _runtime().operator_registry.operator_names


class HostRunner:
    def __init__(self, file: Path) -> None:
        self._program = program = _runtime().load_program(file)
        self._methods = {name: program.load_method(name) for name in sorted(program.method_names)}

    def answer(self, call: Call) -> list[torch.Tensor]:
        return [it.clone() for it in self._methods[call.method].execute(list(call.inputs))]
