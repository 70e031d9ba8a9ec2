"""To ask whether one node is a weight, QNN's builders have torch build a table of all weights.

That is quadratic in the model's size. Here the node's own entry is looked up.
"""

from functools import partial
from typing import Any

from executorch.backends.qualcomm.builders import utils
from torch.export.graph_signature import InputKind, TensorArgument
from torch.fx import Node

_positions: dict[str, int] = {}


def _is_input_of_kind(kind: InputKind, program: Any, node: Node) -> bool:
    specs = program.graph_signature.input_specs
    position = _positions.get(node.name, len(specs))
    # Passes edit signatures in place, so a remembered position counts only if it still fits.
    if position >= len(specs) or specs[position].arg.name != node.name:
        names = [spec.arg.name for spec in specs] if node.op == "placeholder" else []
        if node.name not in names:
            return False
        position = _positions[node.name] = names.index(node.name)
    spec = specs[position]
    return (
        spec.kind == kind and isinstance(spec.arg, TensorArgument) and isinstance(spec.target, str)
    )


def apply() -> None:
    utils.is_param = partial(_is_input_of_kind, InputKind.PARAMETER)
    utils.is_buffer = partial(_is_input_of_kind, InputKind.BUFFER)
    utils.is_lifted_tensor_constant = partial(_is_input_of_kind, InputKind.CONSTANT_TENSOR)
