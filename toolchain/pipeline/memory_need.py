"""Refusing a model that writes tokens, if its weights alone show that it cannot be built.

docs/how-to/language-models.md gives the measurements behind the figures.
"""

import math
from collections.abc import Sequence
from pathlib import Path

from toolchain.errors import UsageError
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.units import Unit
from toolchain.store.checkpoints import safetensors_header

_WITHOUT_WEIGHTS = 0.5e9  # bytes
_ADVISED_OVER_THE_LEAST = 2


def require_memory(inputs: Inputs, units: Sequence[Unit]) -> None:
    model, limit = inputs.recipe.model, inputs.recipe.limits.memory
    if not (model.hub and model.has_a_driver):
        return
    weights = _weights_in(inputs.fetch("hub").path)
    backend = max((it.target.described for it in units), key=lambda it: it.bytes_per_weight)
    if (least := _WITHOUT_WEIGHTS + weights * backend.bytes_per_weight) > limit:
        advised = math.ceil(least * _ADVISED_OVER_THE_LEAST / 1e9)
        raise UsageError(
            f"The model has {weights / 1e6:,.0f} million weights, so its build for {backend.name} "
            f"needs at least {least / 1e9:.1f} GB of memory, and up to {advised} GB. But "
            f"`limits.memory` is {limit / 1e9:.1f} GB. On a machine that has so much, set "
            f"`limits: {{memory: {advised}GB}}`. Otherwise choose a smaller model."
        )


def _weights_in(repository: Path) -> int:
    """PyTorch's own files have no header, and at most 4 bytes for each weight."""
    if not (files := sorted(repository.glob("model*.safetensors"))):
        return sum(it.stat().st_size for it in repository.glob("pytorch_model*.bin")) // 4
    tensors = (it for file in files for it in (safetensors_header(file) or {}).values())
    shapes = (it.get("shape") for it in tensors if isinstance(it, dict))
    return sum(math.prod(it) for it in shapes if isinstance(it, list))
