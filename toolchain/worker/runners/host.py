"""ExecuTorch's own runtime on this host. For an NPU's file that means its emulator."""

import importlib
import mmap
from pathlib import Path

import executorch.kernels.quantized  # noqa: F401
import torch
from executorch.runtime import Runtime

from toolchain.worker.core.calls import Call


def kernel_names() -> set[str]:
    return Runtime.get().operator_registry.operator_names


class HostRunner:
    def __init__(self, file: Path) -> None:
        self._file = file
        with (
            file.open("rb") as stream,
            mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as content,
        ):
            if content.find(b"llama::") >= 0:
                importlib.import_module("executorch.extension.llm.custom_ops.custom_ops")
        backends = Runtime.get().backend_registry
        if hasattr(backends, "set_option"):  # Python cannot reach it in older releases
            backends.set_option("XnnpackBackend", {"weight_cache_enabled": True})  # as on Android
        self._load()

    def _load(self) -> None:
        self._program = program = Runtime.get().load_program(self._file)
        self._methods = {name: program.load_method(name) for name in sorted(program.method_names)}

    def reset(self) -> None:
        # The old one goes first: QNN would hand its delegates to the new one, and then free them.
        del self._methods, self._program
        self._load()

    def answer(self, call: Call) -> list[torch.Tensor]:
        return [it.clone() for it in self._methods[call.method].execute(list(call.inputs))]
