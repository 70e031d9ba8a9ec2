"""What the rounding of each tensor and of each weight adds to the loss.

One backward pass tells that for all at once: to first order, the outputs move by the gradient at
a tensor times that tensor's own error. It runs on float values, so it also sees through a plan
whose outputs are mere noise.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf, isclose
from typing import Any, Literal, NamedTuple, TypedDict, cast

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from toolchain.worker.core.calls import Call, qualified
from toolchain.worker.graph.channels import channel_axis
from toolchain.worker.graph.convolutions import Convolution
from toolchain.worker.graph.gradients import DifferentiableInterpreter
from toolchain.worker.graph.magnitudes import plain_name
from toolchain.worker.graph.nodes import BIASED_OPS, follows_inputs, is_float, op_name
from toolchain.worker.graph.observers import has_range, levels_of, observer_calls, watched
from toolchain.worker.graph.program import Methods
from toolchain.worker.graph.rounding import steps_from_zero
from toolchain.worker.graph.static_values import constant_value
from toolchain.worker.passes.accuracy.costs import keeps_its_range

SHIFTS = "shifts"  # a key of a layer's meta: what was added to its bias, by its cause
NARROW, WIDE = 2**8, 2**16  # levels
# The NPU drops the low byte of a 16-bit layer's sums. Each channel is then off by about this many
# times the product of an 8-bit input's step and an 8-bit weight's, wherever in the picture.
_OFFSET_OF_A_SUM = 0.75

Form = tuple[float, int, int, int]  # the scale, the zero, and the least and the greatest code
Weighed = Callable[[Call, list[torch.Tensor]], Iterable[torch.Tensor]]
"""Takes a call and its results. The squared changes of what it gives add up to the loss."""


class _Rounding(NamedTuple):
    error: torch.Tensor  # of each weight
    steps: torch.Tensor  # of each channel


class Errors(TypedDict):
    """By the name of a tensor or a layer."""

    tensors: dict[str, float]
    weights: dict[str, float]
    sums: dict[str, float]  # what would be left of a layer's input's error, at 16 bits on the NPU
    channels: dict[str, list[float]]  # of each tensor
    # The mean error that the rounding of a layer's weights, and of its input, gives each channel.
    weight_shifts: dict[str, list[float]]
    input_shifts: dict[str, list[float]]


def total_of(
    errors: Errors, part: Literal["tensors", "weights"] | None = None, each_at_most: float = inf
) -> float:
    parts = (errors[it] for it in ("tensors", "weights") if part in (it, None))
    return sum(min(it, each_at_most) for each in parts for it in each.values())


Probed = dict[str, dict[str, Any]]
"""Errors whose lists are still tensors."""


def listed(probed: Probed) -> Errors:
    parts = {
        part: {name: it if isinstance(it, float) else it.tolist() for name, it in values.items()}
        for part, values in probed.items()
    }
    return cast(Errors, parts)


def mean_of(each: Iterable[Probed]) -> Probed:
    sums: dict[str, Any] = {part: defaultdict(float) for part in Errors.__annotations__}
    count, seen = 0, Counter[tuple[str, str]]()
    for errors in each:
        count += 1
        for part, values in errors.items():
            for name, value in values.items():
                seen[part, name] += 1
                sums[part][name] += value
    return {
        part: {
            name: it / (count if isinstance(it, float) else seen[part, name])
            for name, it in values.items()
        }
        for part, values in sums.items()
    }


class Prober:
    def __init__(self, calibrated: Methods, onednn: bool, weighed: Weighed, levels: int) -> None:
        """It looks at the tensors with at most that many levels."""
        self._graphs = {
            name: _Disturbed(it.module, onednn, levels) for name, it in calibrated.items()
        }
        self._weighed = weighed
        self._by_channel = {  # where their number is the same in every call
            qualified(name, node.name)
            for name, it in calibrated.items()
            for node in it.module.graph.nodes
            if is_float(node) and not free_symbols(node.meta["val"])
        }

    def errors(self, calls: Sequence[Call], seed: int) -> Probed:
        generator = torch.Generator().manual_seed(seed)
        return mean_of(self._of(call, generator) for call in calls)

    def _of(self, call: Call, generator: torch.Generator) -> Probed:
        graph, found = self._graphs[call.method], mean_of([])
        graph.gains, graph.weight_shifts, graph.input_shifts = [], {}, {}
        weighed = self._weighed(call, graph.with_gradients(call.inputs))
        slopes = slopes_along_a_probe(weighed, [it for *_, it in graph.gains], generator)
        for (part, name, _), slope in zip(graph.gains, slopes, strict=False):
            own, name = found[part], qualified(call.method, name)
            squares = slope.double().nan_to_num(0, 0, 0).square().flatten()
            own[name] = own.get(name, 0) + float(squares.sum())
            if part == "tensors" and name in self._by_channel:
                found["channels"][name] = squares.float()
        found["weight_shifts"], found["input_shifts"] = (
            {qualified(call.method, name): it for name, it in shifts.items()}
            for shifts in (graph.weight_shifts, graph.input_shifts)
        )
        return found


def slopes_along_a_probe(
    weighed: Iterable[torch.Tensor], gains: list[torch.Tensor], generator: torch.Generator
) -> Sequence[torch.Tensor]:
    """None at all for a model with an op that has no gradient. Its layers are then not ranked."""
    moved = [
        (it * (torch.randint(2, it.shape, generator=generator) * 2 - 1)).sum()
        for it in weighed
        if it.requires_grad
    ]
    if not (moved and gains):
        return ()
    try:
        return torch.autograd.grad(moved, gains, materialize_grads=True)
    except RuntimeError as error:
        if "not implemented" not in str(error):
            raise
        return ()


class _Disturbed(DifferentiableInterpreter):
    """Adds each error times a gain of zero, one for each channel, whose gradient is its effect."""

    def __init__(self, module: GraphModule, onednn: bool, levels: int) -> None:
        super().__init__(module, onednn, self._round)
        self._forms, self._rounding = dict(_rounded(module, levels)), dict(_weight_errors(module))
        self._of_errors: dict[Node, Convolution] = {}
        self.gains: list[tuple[str, str, torch.Tensor]] = []
        self.weight_shifts: dict[str, torch.Tensor] = {}
        self.input_shifts: dict[str, torch.Tensor] = {}

    def _round(self, node: Node, values: torch.Tensor) -> Any:
        if not (form := self._forms.get(node)) or not values.numel():
            return None
        error = _error(values, form)
        axis = 1 if values.dim() >= 4 else values.dim() - 1
        return self._disturbed("tensors", watched(node), values, error, axis)

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        if node not in self._rounding or not result.numel():
            return result
        axis = channel_axis(node)
        with torch.no_grad():
            error = self._error_of_the_weights(node)
            if form := self._form_of(node.args[0]):
                self.input_shifts[node.name] = _means(self._error_of_the_input(node, form), axis)
        if shift := node.meta.get(SHIFTS, {}).get("weights"):
            error.movedim(axis, -1).add_(torch.tensor(shift))
        self.weight_shifts[node.name] = _means(error, axis)
        if form:
            offsets = _OFFSET_OF_A_SUM * form[0] * self._rounding[node].steps
            result = self._disturbed(
                "sums", node, result, offsets.view(-1, *[1] * (result.dim() - 1 - axis)), axis
            )
        return self._disturbed("weights", node, result, error, axis)

    def _form_of(self, source: Node) -> Form | None:
        """Also of a tensor that was rounded before an op that only picks among its values."""
        while source not in self._forms and len(source.all_input_nodes) == 1:
            if source.op != "call_module" and not keeps_its_range(source):
                return None
            source = source.all_input_nodes[0]
        return self._forms.get(source)

    def _error_of_the_input(self, node: Node, form: Form) -> Any:
        (source, weight, *rest), kwargs = self.fetch_args_kwargs_from_env(node)
        return self.call_pinned(node, (_error(source, form), weight, None, *rest[1:]), kwargs)

    def _error_of_the_weights(self, node: Node) -> torch.Tensor:
        (source, weight, *rest), kwargs = self.fetch_args_kwargs_from_env(node)
        if not self._is_ours(node):
            error: torch.Tensor = node.target(
                source, self._rounding[node].error, None, *rest[1:], **kwargs
            )
            return error
        if not (layer := self._of_errors.get(node)):
            layer = self._convolution(node, weight).with_weight(self._rounding[node].error)
            if node in self._convolutions:
                self._of_errors[node] = layer
        return layer(source, None)

    def _disturbed(self, part: str, node: Node, values: Any, error: Any, axis: int) -> Any:
        shape = [size if n == axis else 1 for n, size in enumerate(values.shape)]
        self.gains.append((part, node.name, gain := torch.zeros(shape, requires_grad=True)))
        return _WithNoGain.apply(values, error, gain)


class _WithNoGain(torch.autograd.Function):
    """`values + error * gain` at a gain of zero. The errors wait at half their size."""

    @staticmethod
    def forward(context: Any, values: Any, error: Any, gain: Any) -> Any:
        context.save_for_backward(error.bfloat16())
        context.shape = gain.shape
        return values.detach()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, None, torch.Tensor]:
        (error,) = context.saved_tensors
        return gradient, None, (gradient * error).sum_to_size(context.shape)


def _error(values: torch.Tensor, form: Form) -> Any:
    return steps_from_zero(values.detach(), *form).mul_(form[0]).sub_(values.detach())


def _means(error: torch.Tensor, axis: int) -> torch.Tensor:
    return error.movedim(axis, -1).reshape(-1, error.shape[axis]).mean(0)


def _is_a_table_or_a_weight(node: Node) -> bool:
    """A table's error shows in its rows, and a weight's in its layer's result."""
    return any(
        (op_name(it) in BIASED_OPS and it.args[0] is not node) or op_name(it) == "embedding"
        for it in node.users
    )


def _rounded(module: GraphModule, levels: int) -> Iterator[tuple[Node, Form]]:
    """Without those that are on the same grid already."""
    forms = {}
    for node, it in observer_calls(module):
        is_static = has_range(it) or hasattr(it, "scale")
        if is_static and levels_of(it) <= levels and not _is_a_table_or_a_weight(node):
            scale, zero = it.calculate_qparams()
            forms[node] = form = (float(scale), int(zero), it.quant_min, it.quant_max)
            if not _is_on_the_grid(node.args[0], form, forms):
                yield node, form


def _is_on_the_grid(node: Node, form: Form, forms: dict[Node, Form]) -> bool:
    if plain_name(node) == "hardsigmoid" and node.args[0] in forms:
        return isclose(forms[node.args[0]][0], 6 * form[0], rel_tol=1e-6)
    before = node.all_input_nodes if keeps_its_range(node) else [node]
    return bool(before) and all(forms.get(it) == form for it in before)


@torch.no_grad()
def _weight_errors(module: GraphModule) -> Iterator[tuple[Node, _Rounding]]:
    moving = follows_inputs(module)
    for node, it in observer_calls(module):
        layers = [each for each in node.users if op_name(each) in BIASED_OPS]
        layers = [each for each in layers if each.args[1] is node and node not in moving]
        if layers and hasattr(it, "min_val") and levels_of(it) <= NARROW:
            weight = constant_value(module, node).detach()
            shape = [-1 if n == getattr(it, "ch_axis", 0) else 1 for n in range(weight.dim())]
            scale, zero = (each.view(shape) for each in it.calculate_qparams())
            codes = ((weight / scale).round() + zero).clamp(it.quant_min, it.quant_max)
            rounding = _Rounding(((codes - zero) * scale - weight).float(), scale.flatten().float())
            yield from ((layer, rounding) for layer in layers)
