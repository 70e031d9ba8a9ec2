"""The ops that quantize and dequantize, in fewer passes over memory than torch's own take."""

from collections.abc import Callable
from typing import Any

import executorch.exir.passes._quant_patterns_and_replacements  # noqa: F401 (the embedding ops)
import torch
import torch.ao.quantization.fx._decomposed
import torchao.quantization.quant_primitives  # noqa: F401
from torch.fx import Node

_OPS = torch.ops.quantized_decomposed
_QUANTIZE, _DEQUANTIZE = _OPS.quantize_per_tensor.default, _OPS.dequantize_per_tensor.default


def steps_from_zero(values: torch.Tensor, scale: float, zero: int, least: int, most: int) -> Any:
    return (values * (1 / scale)).round_().clamp_(least - zero, most - zero)


def quick_form(node: Node) -> Callable[..., torch.Tensor] | None:
    """It takes the node's arguments. Codes that are only dequantized again stay floats."""
    if _is_undone(node):
        return lambda values, *form: steps_from_zero(values, *form[:4])
    if node.target is _DEQUANTIZE and _is_undone(node.args[0]):
        return lambda steps, scale, *_: steps * scale
    if node.target is _OPS.embedding_byte.dtype and node.kwargs == {"dtype": torch.float32}:
        return _rows_of_a_table
    if node.kwargs or not all(it.op == "get_attr" for it in node.all_input_nodes):
        return None
    if node.target is _OPS.dequantize_per_channel.default:
        return _by_channel
    if node.target is torch.ops.torchao.dequantize_affine.default and len(node.args[1]) == 2:
        return _by_group if node.args[1][0] == 1 else None
    return None


def _is_undone(node: Node) -> bool:
    return node.target is _QUANTIZE and all(
        it.target is _DEQUANTIZE and it.args[1:] == node.args[1:] and not it.kwargs
        for it in node.users
    )


def _restored(codes: torch.Tensor, scales: torch.Tensor, zeros: Any, shape: Any) -> torch.Tensor:
    values = codes.to(torch.float32, copy=True)
    if zeros is not None and zeros.any():
        values -= zeros.reshape(shape)
    return values.mul_(scales.float().reshape(shape))


def _by_channel(codes: torch.Tensor, scales: Any, zeros: Any, axis: int, *_: Any) -> torch.Tensor:
    return _restored(codes, scales, zeros, [-1] + [1] * (codes.dim() - 1 - axis % codes.dim()))


def _rows_of_a_table(codes: torch.Tensor, scales: Any, zeros: Any, *rest: Any) -> torch.Tensor:
    """torch restores the whole table first."""
    ids = rest[-1].flatten()
    rows = (codes[ids], scales[ids], None if zeros is None else zeros[ids])
    places = torch.arange(len(ids)).view(rest[-1].shape)
    return _OPS.embedding_byte.dtype(*rows, *rest[:-1], places, dtype=torch.float32)


def _by_group(codes: torch.Tensor, block: list[int], scales: Any, zeros: Any, *_: Any) -> Any:
    return _restored(codes.reshape(-1, block[1]), scales, zeros, (-1, 1)).view(codes.shape)
