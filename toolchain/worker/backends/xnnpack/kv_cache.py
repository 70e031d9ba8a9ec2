"""Attention over a cache, on ExecuTorch's own kernels. Tensors are [1, tokens, heads, width]."""

from typing import Any

import executorch.extension.llm.custom_ops.custom_ops  # noqa: F401
import torch


def start_of(position: torch.Tensor, count: Any, context: int) -> Any:
    start = position[0].item()
    torch._check(start >= 0)
    torch._check(start < context)
    torch._check(start + count <= context)
    return start


def attend(
    layer: torch.nn.Module,
    tensors: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
    start: Any,
    context: int,
    *,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    positions: Any = None,
    bias: torch.Tensor | None = None,
) -> torch.Tensor:
    """Takes the new tokens' query, keys and values. The first call makes the layer's cache."""
    query, *new = tensors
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
    age = positions[:, None] - torch.arange(context)
    scores = scores + torch.where((age >= 0) & (age < (window or context)), 0.0, -1e30)
    return (scores.softmax(-1) @ values).transpose(1, 2).contiguous()


def attend_to_all(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    *,
    scale: float | None = None,
    present: torch.Tensor | None = None,
) -> torch.Tensor:
    """`present` is for a single query. It has 1 for each key that counts, and 0 for padding."""
    # Without a mask, the kernel reads only as many keys as there are queries.
    mask = torch.zeros(query.shape[1], keys.shape[1]) if present is None else (present - 1) * 1e30
    return torch.ops.llama.custom_sdpa(query, keys, values, 0, mask, 0.0, False, scale)
