"""Each retrace works out again what shape every quantize and dequantize op gives.

torch remembers such answers, but only for its built-in ops, whose shape rules it knows to be pure.
These are pure too: each gives its input's shape in another type.
"""

from typing import Any

import torch.ao.quantization.fx._decomposed
from torch._subclasses.fake_tensor import FakeTensorMode

_require_cacheable = FakeTensorMode._validate_cache_key
_PURE = {
    getattr(torch.ops.quantized_decomposed, f"{verb}_per_{unit}").default
    for verb in ("quantize", "dequantize")
    for unit in ("tensor", "channel")
}


def _require_cacheable_or_pure(mode: FakeTensorMode, op: Any, args: Any, kwargs: Any) -> None:
    if op not in _PURE:
        _require_cacheable(mode, op, args, kwargs)


def apply() -> None:
    FakeTensorMode._validate_cache_key = _require_cacheable_or_pure
