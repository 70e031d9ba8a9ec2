"""Matrix products on NumPy's OpenBLAS, which the executor pins to its Haswell kernels.

MKL gives the same bits on every CPU only on its portable path, which is a third as fast.
"""

import warnings
from functools import cache
from typing import Any

import numpy
import torch

_LIBRARY = torch.library.Library("aten", "IMPL")


@cache
def replace_torchs_products() -> None:
    """Linear layers, `matmul`, their gradients and torch's plain convolution end in these ops."""
    with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
        _LIBRARY.impl("mm", lambda *pair: _product(torch.mm, 2, *pair), "CPU")
        _LIBRARY.impl("bmm", lambda *pair: _product(torch.bmm, 3, *pair), "CPU")
        _LIBRARY.impl("addmm", _addmm, "CPU")
        _LIBRARY.impl("_slow_conv2d_forward", _convolved, "CPU")


def _is_ours(rank: int, left: torch.Tensor, right: torch.Tensor) -> bool:
    """Other types are left to torch, and so is the message about shapes that do not fit."""
    if not (left.dtype == right.dtype == torch.float32 and left.dim() == right.dim() == rank):
        return False
    return (*left.shape[:-2], left.shape[-1]) == right.shape[:-1]


def _product(torchs: Any, rank: int, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    if not _is_ours(rank, left, right):
        return torchs(left, right, out=left.new_empty(0))
    result = left.new_empty((*left.shape[:-1], right.shape[-1]))
    one, other, out = (numpy.from_dlpack(it.detach()) for it in (left, right, result))
    with numpy.errstate(all="ignore"):
        numpy.matmul(one, other, out=out)
    return result


def _addmm(bias: torch.Tensor, left: torch.Tensor, right: torch.Tensor, **factors: Any) -> Any:
    if factors or bias.dtype != left.dtype or not _is_ours(2, left, right):
        return torch.addmm(bias, left, right, **factors, out=left.new_empty(0))
    return torch.mm(left, right).add_(bias)


def _convolved(
    images: torch.Tensor, weight: torch.Tensor, kernel: Any, bias: Any, stride: Any, padding: Any
) -> torch.Tensor:
    """On one thread torch takes this way for every 1x1 convolution, even with oneDNN on."""
    is_plain = images.is_contiguous() and weight.is_contiguous() and weight.dim() == 4
    if not (is_plain and [*kernel, *stride, *padding] == [1, 1, 1, 1, 0, 0] and images.numel()):
        form = torch.ops.aten._slow_conv2d_forward.output
        return form(images, weight, kernel, bias, stride, padding, output=images.new_empty(0))
    result = torch.bmm(weight.flatten(1).expand(len(images), -1, -1), images.flatten(2))
    result = result if bias is None else result.add_(bias[:, None])
    return result.unflatten(2, images.shape[2:])
