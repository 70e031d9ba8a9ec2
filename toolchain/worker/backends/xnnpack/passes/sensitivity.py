"""The layers that 8da4w keeps at 8 bits."""

from typing import Any

import torch
from torch.fx import Node
from torch.nn import functional

from toolchain.catalog.backends.xnnpack import XNNPACK
from toolchain.worker.backends.xnnpack.passes.rounding import layers, name_of, rounded
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.sensitivity import FourBits, layers_to_keep
from toolchain.worker.passes.study import Study


def layers_to_keep_at_8_bits(study: Study, use: Use) -> list[str]:
    precisions = (it["precision"] for it in (use.quantization, *use.quantization["overrides"]))
    share = use.options["keep_at_8_bits"]
    if not (share and any(XNNPACK.precision(it).weight_bits == 4 for it in precisions)):
        return []
    methods = study.observed().methods
    four_bits = {
        method: {
            node: FourBits(name_of(node), rounded(weight, bits, use.options["group_size"]))
            for node, weight, bits in layers(program.module, use)
            if bits == 4
        }
        for method, program in methods.items()
    }
    return layers_to_keep(study, methods, four_bits, share, _WITH_GRADIENTS)


def _update_cache(env: dict[Node, Any], node: Node, args: Any) -> None:
    new, cache, start = args
    env[node.args[1]] = cache.slice_scatter(new, 1, start, start + new.shape[1])
    cache.data[:, start : start + new.shape[1]] = new.detach()  # for the calls that follow


def _attention(env: dict[Node, Any], node: Node, args: Any) -> torch.Tensor:
    given: Any = (*args, *(None, 0.0, False, None)[len(args) - 4 :])
    query, keys, values, start, mask, _, is_causal, scale = given
    if is_causal:
        keys, values = (it[:, : start + query.shape[1]] for it in (keys, values))
        mask = torch.ones(query.shape[1], keys.shape[1], dtype=torch.bool).tril(start)
    tensors = (it.transpose(1, 2) for it in (query, keys, values))
    mixed = functional.scaled_dot_product_attention(*tensors, mask, scale=scale, enable_gqa=True)
    return mixed.transpose(1, 2).contiguous()


# ExecuTorch's kernels for a KV cache have none of their own.
_WITH_GRADIENTS = {"update_cache": _update_cache, "custom_sdpa": _attention}


PASS = Pass(search=layers_to_keep_at_8_bits)
