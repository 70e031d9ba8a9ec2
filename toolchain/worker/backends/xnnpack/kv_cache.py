"""A KV cache in the file's own buffers, on ExecuTorch's kernels for language models.

`tasks.base.Cache` says what each part does.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import executorch.extension.llm.custom_ops.custom_ops  # noqa: F401
import torch


class Cache:
    def __init__(self, context: int) -> None:
        self.context, self.form = context, None
        self.constants: dict[str, Any] = {}

    def adapt(self, model: torch.nn.Module) -> None:
        pass

    def unadapted(self) -> AbstractContextManager[None]:
        return nullcontext()

    def trial_inputs(self) -> tuple[torch.Tensor, ...]:
        return (torch.tensor([0]),)

    def settle(self, rows: dict[str, int], *, has_a_window: bool = False) -> None:
        pass

    def source(
        self, keys: Sequence[torch.Tensor], values: Sequence[torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        return {"keys": torch.cat([*keys]), "values": torch.cat([*values])}

    def step(self, tokens: torch.Tensor, position: torch.Tensor, *source: torch.Tensor) -> "Step":
        start, count = position[0].item(), tokens.shape[1]
        torch._check(start >= 0)
        torch._check(start < self.context)
        torch._check(start + count <= self.context)
        is_single = isinstance(count, int) and count == 1
        positions = position if is_single else torch.arange(count) + position
        return Step(self.context, start, positions, source)


@dataclass(frozen=True)
class Step:
    context: int
    start: Any
    positions: torch.Tensor
    source: tuple[torch.Tensor, ...]  # its keys, its values, and perhaps 0 for each that is padding

    def attend(
        self,
        layer: torch.nn.Module,
        tensors: Sequence[torch.Tensor],
        *,
        are_by_head: bool = False,
        scale: float | None = None,
        window: int | None = None,
        softcap: float | None = None,
        bias: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """The first call makes the layer's cache."""
        query, *new = (it.transpose(1, 2) if are_by_head else it for it in tensors)
        context, start = self.context, self.start
        for name, tensor in zip(("key_cache", "value_cache"), new, strict=True):
            if name not in layer._buffers:
                layer.register_buffer(name, torch.zeros(1, context, *tensor.shape[2:]), False)
            torch.ops.llama.update_cache(tensor.contiguous(), getattr(layer, name), start)
        keys, values = layer.key_cache, layer.value_cache
        if not softcap and bias is None and (window or context) >= context:
            query = query.contiguous()
            return torch.ops.llama.custom_sdpa(query, keys, values, start, None, 0.0, True, scale)
        # The fused kernel has no window, no cap and no bias for each head.
        copies = query.shape[2] // keys.shape[2]
        keys, values = (it.transpose(1, 2).repeat_interleave(copies, 1) for it in (keys, values))
        scores = query.transpose(1, 2) @ keys.mT * (scale or query.shape[-1] ** -0.5)
        scores = (scores / softcap).tanh() * softcap if softcap else scores
        scores = scores if bias is None else scores + bias
        age = self.positions[:, None] - torch.arange(context)
        scores = scores + torch.where((age >= 0) & (age < (window or context)), 0.0, -1e30)
        return (scores.softmax(-1) @ values).transpose(1, 2).contiguous()

    def attend_to_the_source(
        self, layer: int, query: torch.Tensor, *, scale: float | None = None
    ) -> torch.Tensor:
        keys, values = (it[layer : layer + 1] for it in self.source[:2])
        # Without a mask, the kernel reads only as many keys as there are queries.
        mask = torch.zeros(query.shape[1], keys.shape[1])
        mask = (self.source[2] - 1) * 1e30 if self.source[2:] else mask
        return torch.ops.llama.custom_sdpa(query, keys, values, 0, mask, 0.0, False, scale)

    @property
    def new(self) -> dict[str, torch.Tensor]:
        return {}
