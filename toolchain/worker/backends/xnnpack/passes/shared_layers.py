"""The quantizer skips a convolution whose weights it has met.

That call then stays in float, and if it has a bias and a fixed range, the file does not load.
"""

from dataclasses import replace

from toolchain.catalog.backends.xnnpack import XNNPACK
from toolchain.protocol.results import Repair
from toolchain.worker.graph.program import Program
from toolchain.worker.passes import shared_layers
from toolchain.worker.passes.base import Use


def _separate(program: Program, use: Use) -> list[Repair]:
    only_linear_layers = XNNPACK.precision(use.quantization["precision"]).weight_bits
    return shared_layers.separate_shared_weights(program.module, not only_linear_layers)


PASS = replace(shared_layers.PASS, on_float=_separate)
