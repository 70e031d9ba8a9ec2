"""XNNPACK leaves integers to ExecuTorch, but would quantize the floats that stand for them."""

from toolchain.protocol.results import Repair
from toolchain.worker.graph.magnitudes import magnitudes, plain_name
from toolchain.worker.graph.nodes import STAYS_FLOAT, repair_of
from toolchain.worker.graph.program import Program
from toolchain.worker.graph.static_values import constant_nodes
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.integers import integers_as_floats

_QUANTIZED_OPS = ("add", "mul", "cat")


def keep_integers_exact(program: Program, _: Use) -> list[Repair]:
    found = integers_as_floats(program, constant_nodes(program), magnitudes(program))
    marked = [it for it in found if plain_name(it) in _QUANTIZED_OPS]
    for node in marked:
        node.meta[STAYS_FLOAT] = True
    detail = "its floats stand for integers, and are not quantized"
    return [repair_of("integer", node, detail) for node in marked]


PASS = Pass(on_float=keep_integers_exact)
