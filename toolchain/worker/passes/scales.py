"""A constant scale and shift for each channel, as in a frozen batch norm, goes into its layer.

Otherwise the layer's output is quantized before it is scaled, and the channels with small values
are lost. The folding is single products and sums of doubles, which every CPU rounds alike.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from toolchain.protocol.results import Repair
from toolchain.worker.graph.channels import COPIES, RESHAPES, are_equal, axis_after, channel_axis
from toolchain.worker.graph.editing import add_constant, arguments_of
from toolchain.worker.graph.magnitudes import dtype_of, plain_name
from toolchain.worker.graph.nodes import BIASED_OPS, STAYS_FLOAT, op_name, repair_of
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.program import Program
from toolchain.worker.graph.static_values import constant_nodes, constant_value
from toolchain.worker.passes.base import Pass, Use

IS_SCALED = "scaled"  # a key of a layer's meta
_LAYERS = {*BIASED_OPS, "conv_transpose1d"}
_LIKE_ANOTHER = ("type_as", "expand_as")
_MOST_ADDED_SPREAD = 4  # between the channels of an output; two bits


class _Step(NamedTuple):
    node: Node
    source: Node
    scale: Any  # doubles: one, or one for each channel
    shift: Any
    is_by_channel: bool


def fold_scales(program: Program, use: Use) -> list[Repair]:
    module, repairs = program.module, []
    folder = _Folder(module, constant_nodes(program), Overrides(use.quantization["overrides"]))
    for layer in [it for it in module.graph.nodes if it.op == "call_function"]:
        if op_name(layer) in _LAYERS and folder.fold_into(layer):
            repairs.append(repair_of("scale", layer, "it took in the scale and shift after it"))
    if repairs:
        module.graph.eliminate_dead_code()
    return repairs


class _Folder:
    def __init__(self, module: GraphModule, constants: set[Node], overrides: Overrides) -> None:
        self._module, self._constants, self._overrides = module, constants, overrides
        self._stored: dict[tuple[object, str], list[Node]] = {}

    def fold_into(self, layer: Node) -> bool:
        given = arguments_of(layer)
        stored = [it for it in (given["weight"], given["bias"]) if it is not None]
        if layer in self._constants or not self._constants.issuperset(stored):
            return False
        if dtype_of(layer) != torch.float32 or given["weight"].meta["val"].dim() < 2:
            return False
        steps = list(self._steps_after(layer, channel_axis(layer)))
        # A single number treats all channels alike, so it costs no accuracy.
        if not any(it.is_by_channel for it in steps):
            return False
        weight = self._value(given["weight"])
        channels = layer.meta["val"].shape[channel_axis(layer)]
        scale = torch.ones(channels, dtype=torch.float64)
        bias = old_bias = scale * (self._value(given["bias"]) if given["bias"] else 0)
        for step in steps:
            scale, bias = scale * step.scale, bias * step.scale + step.shift
        rows = _by_output_channel(layer, weight)
        scaled, bias = (rows * scale.view(len(rows), -1, 1)).float(), bias.float()
        if not (scaled.isfinite().all() and bias.isfinite().all()):
            return False
        is_wider = _spread(scaled, bias) > _MOST_ADDED_SPREAD * _spread(rows, old_bias)
        # Outputs of different units would share a range. Left unfolded, they are kept apart.
        if is_wider and _is_an_output(steps[-1].node):
            return False
        if not scale.eq(1).all():
            given["weight"] = self._store(layer, "weight", _as_stored(layer, scaled, weight))
            layer.meta[IS_SCALED] = True
        if given["bias"] or bias.any():
            given["bias"] = self._store(layer, "bias", bias)
        layer.args, layer.kwargs = tuple(given.values()), {}
        for step in reversed(steps):
            step.node.replace_all_uses_with(step.source)
            self._module.graph.erase_node(step.node)
        return True

    def _store(self, layer: Node, role: str, value: torch.Tensor) -> Node:
        """Other readers keep the old tensor, and calls that fold alike share the new one."""
        weight = arguments_of(layer)["weight"]
        earlier = self._stored.setdefault((weight.target, role), [])
        for node in earlier:
            if torch.equal(constant_value(self._module, node), value):
                return node
        earlier.append(add_constant(self._module, layer, torch.nn.Parameter(value)))
        return earlier[-1]

    def _steps_after(self, layer: Node, axis: int | None) -> Iterator[_Step]:
        """As long as nothing else reads a value on the way."""
        source, precision = layer, self._overrides.precision_of(layer)
        while axis is not None and STAYS_FLOAT not in source.meta and len(_readers(source)) == 1:
            (node,) = _readers(source)
            if dtype_of(node) != torch.float32 or STAYS_FLOAT in node.meta:
                return
            if step := self._step(node, source, axis):
                if self._overrides.precision_of(node) != precision:
                    return
                yield step
            else:
                axis = axis_after(node, source, axis)
            source = node

    def _step(self, node: Node, source: Node, axis: int) -> _Step | None:
        name = plain_name(node)
        if name == "batch_norm" and node.args[0] is source and axis == 1:
            return self._norm(node, source)
        if name == "neg":
            return _Step(node, source, -1, 0, is_by_channel=False)
        if name not in ("mul", "div", "add", "sub", "rsub") or not _have_one_shape(node, source):
            return None
        given, is_first = arguments_of(node), node.args[0] is source
        other = self._per_channel(node.args[1 if is_first else 0], source, axis)
        if other is None or given.get("rounding_mode") or (name == "div" and not is_first):
            return None
        if name in ("mul", "div"):
            scale, shift = other if name == "mul" else 1 / other, 0
        else:
            alpha = given["alpha"]
            factors = {"add": (1, alpha), "sub": (1, -alpha), "rsub": (-alpha, 1)}[name]
            scale, of_other = factors if is_first else reversed(factors)
            shift = other * of_other
        return _Step(node, source, scale, shift, is_by_channel=other.dim() > 0)

    def _norm(self, node: Node, source: Node) -> _Step | None:
        """By itself it is left to the quantizer, which folds it."""
        given = arguments_of(node)
        if given["training"] or not self._constants.issuperset(node.all_input_nodes[1:]):
            return None
        scale = 1 / (self._value(given["running_var"]) + given["eps"]).sqrt()
        scale = scale * (self._value(given["weight"]) if given["weight"] else 1)
        shift = self._value(given["bias"]) if given["bias"] else 0
        shift = shift - self._value(given["running_mean"]) * scale
        return _Step(node, source, scale, shift, is_by_channel=False)

    def _per_channel(self, operand: Any, source: Node, axis: int) -> torch.Tensor | None:
        """A single number comes without an axis."""
        if isinstance(operand, int | float):
            return torch.tensor(operand, dtype=torch.float64)
        while operand not in self._constants and op_name(operand) in (*_LIKE_ANOTHER, "to"):
            if dtype_of(operand) != torch.float32:
                return None
            operand = operand.args[0]
        if operand not in self._constants or not dtype_of(operand):
            return None
        shape, sizes = source.meta["val"].shape, operand.meta["val"].shape
        count = math.prod(sizes)
        if (
            sizes
            and count == shape[axis]
            and (count == 1 or _size_on(sizes, axis - len(shape)) > 1)
        ):
            return self._value(operand).flatten()
        return self._value(operand).reshape(()) if count == 1 else None

    def _value(self, node: Node) -> torch.Tensor:
        with torch.no_grad():
            return constant_value(self._module, node).detach().double()


def _size_on(sizes: torch.Size, axis_from_the_end: int) -> int:
    """1 unless all the elements lie along that axis."""
    lies_there = -axis_from_the_end <= len(sizes) and sizes[axis_from_the_end] == math.prod(sizes)
    return sizes[axis_from_the_end] if lies_there else 1


def _readers(node: Node) -> list[Node]:
    """Those that need its values, and not just its shape or its dtype."""
    return [
        it
        for it in node.users
        if op_name(it) not in ("sym_size", "_assert_tensor_metadata")
        if op_name(it) not in _LIKE_ANOTHER or it.args[0] is node
    ]


def _have_one_shape(node: Node, other: Node) -> bool:
    shapes = node.meta["val"].shape, other.meta["val"].shape
    return len(shapes[0]) == len(shapes[1]) and all(map(are_equal, *shapes))


def _is_an_output(node: Node) -> bool:
    moves = (*RESHAPES, *COPIES, "permute", "transpose", "cat", "stack")
    return any(
        it.op == "output" or (op_name(it) in moves and _is_an_output(it)) for it in node.users
    )


def _spread(rows: torch.Tensor, bias: torch.Tensor) -> float:
    """Roughly, how much larger the largest channel's values are than the smallest's."""
    sizes = torch.maximum(rows.abs().amax(-1).flatten().double(), bias.abs())
    return float(sizes.max() / sizes[sizes > 0].min()) if sizes.any() else 1.0


def _by_output_channel(layer: Node, weight: torch.Tensor) -> torch.Tensor:
    """As [groups, the outputs of a group, the rest]."""
    if "transpose" not in op_name(layer):
        return weight.flatten(1)[None]
    return weight.unflatten(0, (arguments_of(layer)["groups"], -1)).transpose(1, 2).flatten(2)


def _as_stored(layer: Node, rows: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if "transpose" in op_name(layer):
        rows = rows.unflatten(2, (len(like) // len(rows), -1)).transpose(1, 2)
    return rows.reshape(like.shape).contiguous()


PASS = Pass(on_float=fold_scales)
