"""torchao's rounding ops have no shape rule, so every trace runs their Python code on fakes.

For a language model that is 40% of lowering.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torchao.quantization.quant_primitives  # noqa: F401
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

_KEY = torch._C.DispatchKey.CompositeImplicitAutograd
# As `weights` calls them: one scale and one int8 zero point for each token.
_RULES: dict[str, Callable[[torch.Tensor], Any]] = {
    "choose_qparams_affine": lambda it: (
        it.new_empty(it.shape[:-1]),
        it.new_empty(it.shape[:-1], dtype=torch.int8),
    ),
    "quantize_affine": lambda it: it.new_empty(it.shape, dtype=torch.int8),
    "dequantize_affine": lambda it: it.new_empty(it.shape, dtype=torch.float32),
}


def _by_rule_on_fakes(op: Any, rule: Callable[[torch.Tensor], Any]) -> Callable[..., Any]:
    def kernel(source: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        # While a tracer looks on, the op is being taken apart, and its parts are needed.
        if type(source) is FakeTensor and get_proxy_mode() is None:
            return rule(source)
        return op._op_dk(_KEY, source, *args, **kwargs)

    return kernel


@cache
def apply() -> None:
    for name, rule in _RULES.items():
        op = getattr(torch.ops.torchao, name).default
        op.py_impl(_KEY)(_by_rule_on_fakes(op, rule))
