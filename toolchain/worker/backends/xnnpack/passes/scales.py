"""Weights that took in a small scale would be rounded to zero under XNNPACK's least scale."""

from dataclasses import replace

from toolchain.worker.graph.program import Program
from toolchain.worker.passes import scales
from toolchain.worker.passes.base import Use

_SMALLEST_FOLDED_SCALE = 2**-32


def _allow_small_scales(program: Program, use: Use) -> None:
    for weight in (it.args[1] for it in program.module.graph.nodes if scales.IS_SCALED in it.meta):
        if weight.op == "call_module" and use.quantization["per_channel"]:
            program.module.get_submodule(weight.target).eps.fill_(_SMALLEST_FOLDED_SCALE)


PASS = replace(scales.PASS, on_observed=_allow_small_scales)
