"""4-bit weights by block, for the linear layers of the models that write tokens.

The NPU expands such a weight to 8 bits, by multiplying each block's codes with a factor from 1 to
16. So a layer is quantized as at 8 bits, bias included, and those codes are then rounded again.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torchao.quantization.pt2e import PerChannelMinMaxObserver

from toolchain.protocol.results import Repair
from toolchain.worker.graph.editing import add_constant
from toolchain.worker.graph.nodes import repair_of
from toolchain.worker.graph.observers import levels_of, watched
from toolchain.worker.graph.program import Program
from toolchain.worker.graph.static_values import constant_value
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.sensitivity import FourBits, layers_to_keep
from toolchain.worker.passes.study import Study

_WEIGHT = "weight_by_block"  # a key of a layer's meta: the name of its weight
_BLOCK = 32  # the emulator crashes on larger ones
_LEAST, _MOST, _TOP_FACTOR, _TOP_CODE = -8, 7, 16, 127
_ROWS_AT_A_TIME = 256  # so that each pass stays in the CPU's cache


class Blocks(NamedTuple):
    codes: torch.Tensor
    scales: torch.Tensor  # one for each block of each row

    def values(self) -> torch.Tensor:
        blocks = self.codes.unflatten(1, (self.scales.shape[1], -1))
        return (blocks * self.scales[..., None]).flatten(1)


def by_block(codes: torch.Tensor, scales: torch.Tensor) -> Blocks:
    """Takes 8-bit codes, and the scale of each row."""
    rounded, factors = zip(*map(_rows, codes.split(_ROWS_AT_A_TIME)), strict=True)
    return Blocks(torch.cat(rounded), torch.cat(factors) * scales.float()[:, None])


def _rows(codes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    blocks = codes.float().unflatten(1, (-1, _BLOCK))
    reach = torch.maximum(blocks.amax(-1) / _MOST, blocks.amin(-1) / _LEAST)

    def rounded(factors: torch.Tensor) -> torch.Tensor:
        return (blocks / factors[..., None]).round_().clamp_(_LEAST, _MOST)

    tried = torch.stack([(reach.ceil() - it).clamp(1, _TOP_FACTOR) for it in range(3)])
    errors = [(rounded(it) * it[..., None] - blocks).square_().sum(-1) for it in tried]
    factors = tried.gather(0, torch.stack(errors).argmin(0, keepdim=True))[0]
    # The lowering takes a row's scale from its largest factor.
    factors.scatter_(1, reach.argmax(1, keepdim=True), _TOP_FACTOR)
    return rounded(factors).flatten(1).to(torch.int8), factors


def _layers(program: Program) -> Iterator[Node]:
    nodes = program.module.graph.find_nodes(
        op="call_function", target=torch.ops.aten.linear.default
    )
    return iter(nodes if program.token_outputs or program.held else ())


def _widen_to_8_bits(program: Program, use: Use) -> None:
    for layer in (it for it in _layers(program) if it.args[1].op == "call_module"):
        observer: Any = program.module.get_submodule(layer.args[1].target)
        if isinstance(observer, PerChannelMinMaxObserver) and levels_of(observer) <= 2**4:
            observer.quant_min, observer.quant_max = -_TOP_CODE, _TOP_CODE
            stored = watched(layer.args[1])
            if stored.meta["val"].shape[1] % _BLOCK == 0:
                layer.meta[_WEIGHT] = str(stored.target)


def _search(study: Study, use: Use) -> list[str]:
    precisions = (it["precision"] for it in (use.quantization, *use.quantization["overrides"]))
    if not ((share := use.options["keep_at_8_bits"]) and "16a4w" in precisions):
        return []
    methods, four_bits, known = study.observed().methods, {}, set[str]()
    for method, program in methods.items():  # of two that share their layers, the first is enough
        layers = [it for it in _layers(program) if it.meta.get(_WEIGHT, "") not in {"", *known}]
        known |= {it.meta[_WEIGHT] for it in layers}
        if layers:
            four_bits[method] = {it: _four_bits(program, it) for it in layers}
    return layers_to_keep(study, methods, four_bits, share, {})


def _four_bits(program: Program, layer: Node) -> FourBits:
    weight = constant_value(program.module, layer.args[1]).detach()
    scales = weight.abs().amax(1).clamp(min=1e-12) / _TOP_CODE
    codes = (weight / scales[:, None]).round_()
    return FourBits(layer.meta[_WEIGHT], by_block(codes, scales))


def _round_by_block(program: Program, use: Use) -> list[Repair]:
    module, repairs = program.module, []
    if not (layers := [it for it in _layers(program) if _WEIGHT in it.meta]):
        return []
    for layer in layers:
        if layer.meta[_WEIGHT] in (use.found or ()):
            repairs.append(repair_of("8 bits", layer, "4 bits would cost too much accuracy"))
            continue
        weight = layer.args[1]
        stored, scales = (constant_value(module, it) for it in weight.args[:2])
        blocks = by_block(stored, scales)
        setattr(module, weight.args[0].target, blocks.codes)
        zeros = torch.zeros_like(blocks.scales, dtype=torch.int8)
        form = (add_constant(module, weight, it) for it in (blocks.scales, zeros))
        weight.target = torch.ops.torchao.dequantize_affine.default
        weight.args = (weight.args[0], [1, _BLOCK], *form, torch.int8, _LEAST, _MOST)
    module.graph.eliminate_dead_code()
    module.recompile()
    return repairs


PASS = Pass(
    search=_search,
    on_observed=_widen_to_8_bits,
    on_converted=_round_by_block,
    rounds=lambda program, _: [it.name for it in _layers(program) if _WEIGHT in it.meta],
)
