"""ExecuTorch's own runtime on this host. For an NPU's file that means its emulator."""

import importlib
import mmap
from pathlib import Path

import executorch.kernels.quantized  # noqa: F401
import torch
from executorch.exir.schema import ScalarType
from executorch.exir.tensor import get_scalar_type
from executorch.runtime import Runtime

from toolchain.worker.core.app_cache import AppCache, Slot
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

    def empty_cache(self) -> AppCache:
        """For a file that leaves its KV cache to the app. The file's own inputs give its form."""
        steps = {}
        for name, method in self._methods.items():
            inputs = map(method.metadata.input_tensor_meta, range(method.metadata.num_inputs()))
            slots = [Slot(get_scalar_type(ScalarType(it.dtype())), it.sizes()) for it in inputs]
            if slots and slots[0].dtype == torch.int32:
                steps[name] = slots
        window = self._methods.get("get_sliding_window")
        return AppCache(steps, window and window.execute([])[0])
