"""The NPU adds, multiplies, compares and moves 32-bit integers exactly, and that is all.

It divides in quantized floats or in fp16, and the lowering writes `%` and `//` as such divisions.
Whatever would not be exact there is left on the CPU.
"""

from torch.fx import Node

from toolchain.protocol.results import Repair
from toolchain.worker.graph.editing import add_constant
from toolchain.worker.graph.magnitudes import is_integer, magnitudes, plain_name
from toolchain.worker.graph.nodes import repair_of
from toolchain.worker.graph.on_cpu import can_hide, hide
from toolchain.worker.graph.program import Program
from toolchain.worker.graph.static_values import constant_nodes, constant_value
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.integers import integers_as_floats, is_division

_INT32_MAX = 2**31 - 1
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def keep_integers_exact(program: Program, _: Use) -> list[Repair]:
    repairs = _store_constant_divisions(program)
    constants, largest = constant_nodes(program), magnitudes(program)
    ops = [it for it in program.module.graph.nodes if it not in constants and can_hide(it)]
    reasons = {node: reason for node in ops if (reason := _why_inexact(node, largest))}
    for node in integers_as_floats(program, constants, largest):
        reasons.setdefault(node, "its floats stand for integers")
    for node in (it for it in ops if it in reasons):
        repairs.append(repair_of("integer", node, f"{reasons[node]}, so it runs on the CPU"))
        hide(node)
    return repairs


def _store_constant_divisions(program: Program) -> list[Repair]:
    """As in a table of positions. On the CPU they would split the model for nothing."""
    module, constants, repairs = program.module, constant_nodes(program), []
    for node in [it for it in module.graph.nodes if it in constants and is_division(it)]:
        value = constant_value(module, node).detach().clone()
        node.replace_all_uses_with(add_constant(module, node, value))
        repairs.append(repair_of("integer", node, "its constant result is stored"))
    if repairs:
        module.graph.eliminate_dead_code()
    return repairs


def _why_inexact(node: Node, largest: dict[Node, int]) -> str | None:
    if is_division(node):
        return "the NPU has no exact division"
    numbers = [it for it in node.args[1:2] if isinstance(it, int | float)]
    is_comparison = plain_name(node) in _COMPARISONS and is_integer(node.args[0])
    sizes = [largest.get(it, 0) for it in (node, *node.all_input_nodes)]
    if max(sizes + (list(map(abs, numbers)) if is_comparison else [])) > _INT32_MAX:
        return "its integers may need more than 32 bits"
    if is_comparison and any(it % 1 for it in numbers):
        return "the lowering would round the number that it compares with"
    if plain_name(node) == "topk" and is_integer(node.args[0]):
        return "the NPU ranks no integers"
    return None


PASS = Pass(on_float=keep_integers_exact)
