"""transformers' layers in forms that compute the same, and that the NPU has one op for.

Written out step by step, a norm or a GELU would round a square or a cube to 16 bits.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn


class Replacements:
    def __init__(self) -> None:
        self._others: list[tuple[nn.Module, str, nn.Module]] = []

    def make(self, model: Any, context: int) -> None:
        for parent in list(model.modules()):
            for name, layer in list(parent.named_children()):
                if equal := _equal_of(layer, context):
                    self._others.append((parent, name, equal))
        self._swap()
        head = model.get_output_embeddings()  # a table that it shares is rounded in another way
        head.weight = nn.Parameter(head.weight.detach(), requires_grad=False)

    @contextmanager
    def undone(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        others, self._others = self._others, []
        for parent, name, layer in others:
            self._others.append((parent, name, parent.get_submodule(name)))
            setattr(parent, name, layer)


@torch.no_grad()
def _equal_of(layer: Any, context: int) -> nn.Module | None:
    kind = type(layer).__name__
    if kind.endswith("RotaryEmbedding"):
        return _RotaryTables(layer, context)
    if kind in ("NewGELUActivation", "FastGELUActivation"):
        return nn.GELU("tanh")
    if kind == "Conv1D":
        linear = nn.Linear(layer.nx, layer.nf, device="meta")
        linear.weight, linear.bias = nn.Parameter(layer.weight.T, requires_grad=False), layer.bias
        return linear
    epsilon = getattr(layer, "variance_epsilon", getattr(layer, "eps", None))
    is_a_norm = kind.endswith("RMSNorm") and epsilon and hasattr(layer, "weight")
    if is_a_norm and layer.weight is not None and layer.weight.dim() == 1:
        # Gemma stores each gain less one.
        offset = (layer(torch.full_like(layer.weight, 1e3)) - layer.weight).mean().round()
        norm = nn.RMSNorm(len(layer.weight), epsilon)
        norm.weight = nn.Parameter(layer.weight + offset, requires_grad=False)
        return norm
    return None


class _RotaryTables(nn.Module):
    """An angle of thousands of radians does not fit 16 bits, and its sine and cosine do.

    Both lie in one table. Where several layers read a lookup's result as it is, the compiler gives
    them its first rows again in place of the later ones.
    """

    def __init__(self, rotary: Any, context: int) -> None:
        super().__init__()
        kinds = rotary.rope_type if isinstance(getattr(rotary, "rope_type", ""), dict) else [None]
        for kind in kinds:
            curves = rotary(torch.zeros(1), torch.arange(context)[None], *filter(None, [kind]))
            self.add_module(kind or "all", nn.Embedding.from_pretrained(torch.cat(curves, -1)[0]))

    def forward(
        self, _: torch.Tensor, position_ids: torch.Tensor, layer_type: str = "all"
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows = self.get_submodule(layer_type)(position_ids)
        width = rows.shape[-1] // 2
        return rows[..., :width], rows[..., width:]
