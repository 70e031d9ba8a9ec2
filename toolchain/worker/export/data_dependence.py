"""Steps whose shapes or branches depend on the data, which a file with fixed memory cannot hold."""

import traceback

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, free_unbacked_symbols
from torch.nn.utils.rnn import PackedSequence
from torch.utils._sympy.numbers import int_oo

from toolchain.worker.core.errors import CannotExport
from toolchain.worker.graph.nodes import described, line_in

ADVICE = (
    "Have the model return tensors of fixed size, such as all boxes with their scores, and move "
    "that step into the app."
)
_FOR_A_BRANCH = (
    "Compute both sides and choose with `torch.where`, or make each side a method and choose in "
    "the app. Remove the line if it only checks the input. If it is part of a last step such as a "
    "detector's NMS, have the model return what goes into it, and move that step into the app."
)
_FOR_A_NUMBER = (
    "Keep the value in a tensor. Run a loop for a fixed number of steps and mask the rest, or make "
    "one step a method that the app repeats."
)
_FOR_PACKING = "Give the layer the padded tensor itself, and pick the last real step by its index."
_OF_AN_OP = ("torch/_ops.py", "torch/_subclasses/fake_tensor.py")


def sized_by_data(module: GraphModule) -> list[Node]:
    """The ops at which a new such size arises."""
    found, known = [], set[object]()
    for node in module.graph.nodes:
        if isinstance(value := node.meta.get("val"), torch.Tensor):
            if (symbols := set(free_unbacked_symbols(value.shape))) - known:
                found.append(node)
            known |= symbols
    return found


def require_bounded_sizes(module: GraphModule) -> None:
    ops = sized_by_data(module)
    sizes = (size.node for op in ops for size in op.meta["val"].shape if not isinstance(size, int))
    if any(it.shape_env.bound_sympy(it.expr).upper >= int_oo for it in sizes):
        raise CannotExport(explanation(ops))


def explanation(ops: list[Node]) -> str:
    listed = "".join(f"\n  {described(op)}" for op in ops[:4])
    return f"the size of a tensor depends on the data:{listed}\n{ADVICE}"


def refusal_to_export(error: Exception) -> CannotExport | None:
    """None if the error has another cause."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    in_rnn = (it for it in frames if it.f_code.co_filename.endswith("torch/nn/modules/rnn.py"))
    given = (it for frame in in_rnn for it in frame.f_locals.values())
    stack = "".join(traceback.format_tb(error.__traceback__))
    if "in pack_padded_sequence" in stack or any(isinstance(it, PackedSequence) for it in given):
        what, advice = "the length of a packed sequence", _FOR_PACKING
    elif not isinstance(error, GuardOnDataDependentSymNode):
        return None
    elif any(it in stack for it in _OF_AN_OP):
        what, advice = "a size", ADVICE
    elif "in guard_bool" in stack:
        what, advice = "a branch", _FOR_A_BRANCH
    else:
        what, advice = "a number that Python needs", _FOR_A_NUMBER
    return CannotExport(
        f"{what} depends on the data, at {line_in(stack)}\n{advice} ({type(error).__name__})"
    )
