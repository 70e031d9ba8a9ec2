"""The user's own module, as Python runs it."""

from typing import Any

import torch

from toolchain.worker.core.calls import Call, plain
from toolchain.worker.core.trees import outline
from toolchain.worker.models.attributes import Attributes
from toolchain.worker.models.buffers import Buffers
from toolchain.worker.models.building import Built


class EagerRunner:
    def __init__(self, built: Built) -> None:
        self._built, self._buffers = built, Buffers(built.module)
        self._initial = {name: (it := self._buffers[name], it.clone()) for name in self._buffers}
        self.module, self.attributes = built.module, Attributes(built.module)
        self._cache = (form := built.task.cache_form) and form.empty()

    def reset(self) -> None:
        self.attributes.restore()
        self.reset_buffers()
        if self._cache:
            self._cache.reset()

    def reset_buffers(self) -> None:
        for name, (tensor, value) in self._initial.items():
            self._buffers[name] = tensor
            tensor.data.copy_(value)

    def buffers(self) -> list[torch.Tensor]:
        return [self._buffers[name].clone() for name in self._buffers]

    def answer(self, call: Call) -> list[torch.Tensor]:
        return list(self.examine(call)[0].values())

    def examine(self, call: Call) -> tuple[dict[str, torch.Tensor], Any, list[int]]:
        """The outputs, how they are nested, and the inputs that were changed in place."""
        whole = self._cache.whole(call) if self._cache else call
        inputs, method = tuple(map(plain, whole.inputs)), call.method
        if method not in self._built.methods:  # one of those that a target's `sizes` make of it
            method = method.rpartition("_")[0]
        versions = [tensor._version for tensor in inputs]
        with torch.no_grad():
            returned = self._built.call(self._built.module, method, inputs)
        outputs = self._built.outputs(method, returned)
        if self._cache:
            left = self._cache.keep(call, [*outputs.values()])
            returned = outputs = dict(zip(outputs, left, strict=False))
        nesting = outline(returned, lambda name, _: name if name in outputs else None)
        changed = [n for n, tensor in enumerate(inputs) if tensor._version != versions[n]]
        return {name: plain(it) for name, it in outputs.items()}, nesting, changed
