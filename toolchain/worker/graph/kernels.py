"""Running a graph with float kernels that give the same bits on every x86-64 CPU with AVX2.

Convolutions go to oneDNN's AVX2 kernels by name, and matrix products to `core.products`. Changing
anything here can change the hash of every quantized file.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from toolchain.worker.graph.convolutions import Convolution
from toolchain.worker.graph.editing import arguments_of
from toolchain.worker.graph.observers import watched
from toolchain.worker.graph.rounding import quick_form
from toolchain.worker.graph.static_values import constant_value

aten = torch.ops.aten
_CONVOLUTION = aten.conv2d.default
# These take any layout and make no view, so activations may stay in oneDNN's channels-last order.
_ANY_LAYOUT = {
    "add", "mul", "relu", "hardtanh", "relu6", "quantize_per_tensor", "dequantize_per_tensor",
    "hardswish", "hardsigmoid", "silu", "sigmoid", "gelu", "max_pool2d", "mean",
}  # fmt: skip

# Of weights whose layouts a process keeps for itself. Those take up to four times as much.
_KEPT_BYTES = 32 * 2**20

Observe = Callable[[Node, torch.Tensor], torch.Tensor | None]


class PinnedInterpreter(Interpreter):
    """Observers pass their input through, after showing it to `observe`, which may replace it."""

    def __init__(self, module: GraphModule, onednn: bool, observe: Observe | None = None) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._onednn = onednn
        self._observe = observe
        self._quick = {node: it for node in module.graph.nodes if (it := quick_form(node))}
        self._convolutions: dict[Node, Convolution] = {}
        self._room: float = _KEPT_BYTES
        self._reordered: set[Node] = set()

    def prepare(self) -> None:
        """Makes what is large and stays the same from call to call, for forks to share."""
        self._room = math.inf
        for node in filter(self._is_ours, self.graph.nodes):
            source, weight = node.args[:2]
            while "val" not in source.meta:  # as for an observer, or an op that rounds
                source = source.args[0]
            if not free_symbols(image := source.meta["val"]) and self._is_fixed(weight):
                value = constant_value(self.module, watched(weight))
                self._convolution(node, value).prepare(image.shape)
                if weight.op == "call_function" and len(weight.users) == 1:
                    self._quick[weight] = lambda *_: None  # no call needs it dequantized again

    def outputs(self, inputs: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
        self._reordered.clear()
        with torch.no_grad():
            results = self.run(*(it.clone() for it in inputs), enable_io_processing=False)
        self.env.clear()
        return list(results)

    def run_node(self, node: Node) -> Any:
        if self._is_observer(node):
            value = self.env[node.args[0]]
            if self._observe and isinstance(other := self._observe(node, value), torch.Tensor):
                value = other
            if node.args[0] in self._reordered:
                self._reordered.add(node)
            return value
        if self._is_ours(node):
            result = self.call_pinned(node, *self.fetch_args_kwargs_from_env(node))
            return self._keep_or_restore(node, result)
        reordered = [source for source in node.all_input_nodes if source in self._reordered]
        if reordered and _takes_any_layout(node):
            return self._keep_or_restore(node, self._run_plainly(node))
        for source in reordered:
            self._restore(source)
        return self._run_plainly(node)

    def _run_plainly(self, node: Node) -> Any:
        if quick := self._quick.get(node):
            return quick(*self.fetch_args_kwargs_from_env(node)[0])
        return super().run_node(node)

    def call_pinned(self, node: Node, args: Any, kwargs: Any) -> Any:
        """One node on given values."""
        if not self._is_ours(node):
            return node.target(*args, **kwargs)
        given = dict(zip(("input", "weight", "bias"), args, strict=False)) | kwargs
        return self._convolution(node, given["weight"])(given["input"], given.get("bias"))

    def _is_ours(self, node: Node) -> bool:
        result = node.meta.get("val") if self._onednn and node.target is _CONVOLUTION else None
        return result is not None and result.dim() == 4 and result.dtype == torch.float32

    def _is_observer(self, node: Node) -> bool:
        return node.op == "call_module" and hasattr(
            self.fetch_attr(node.target), "calculate_qparams"
        )

    def _keep_or_restore(self, node: Node, result: torch.Tensor) -> torch.Tensor:
        expected = node.meta.get("val")
        if expected is None or expected.is_contiguous():
            self._reordered.add(node)
        elif free_symbols(expected):
            return torch.empty_permuted(result.shape, expected.dim_order()).copy_(result)
        elif result.stride() != expected.stride():
            return torch.empty_strided(result.shape, expected.stride(), dtype=result.dtype).copy_(
                result
            )
        return result

    def _restore(self, source: Node) -> None:
        """Give the graph the order that it was traced with, under every name the tensor has."""
        tensor = self.env[source]
        plain = tensor.contiguous()
        for alias in [node for node, value in self.env.items() if value is tensor]:
            self.env[alias] = plain
            self._reordered.discard(alias)

    def _convolution(self, node: Node, weight: torch.Tensor) -> Convolution:
        if not (known := self._convolutions.get(node)):
            given = arguments_of(node)
            stride, padding, dilation = (
                (list(given[key]) * 2)[:2] for key in ("stride", "padding", "dilation")
            )
            known = Convolution(weight, stride, padding, dilation, given["groups"])
            if self._is_fixed(node.args[1]) and weight.nbytes <= self._room:
                self._convolutions[node], self._room = known, self._room - weight.nbytes
        return known

    def _is_fixed(self, weight: Node) -> bool:
        if self._is_observer(weight):
            return self._is_fixed(weight.args[0])
        if weight.op == "get_attr":
            return isinstance(self.fetch_attr(weight.target), torch.nn.Parameter)
        is_rounded = getattr(weight.target, "namespace", None) == "quantized_decomposed"
        return is_rounded and all(it.op == "get_attr" for it in weight.all_input_nodes)


def _takes_any_layout(node: Node) -> bool:
    name = getattr(node.target, "__name__", "").partition(".")[0]
    return node.op == "call_function" and name.removesuffix("_") in _ANY_LAYOUT


def min_and_max(tensor: torch.Tensor) -> list[float] | None:
    if not tensor.numel():
        return None
    if tensor.dim() == 4 and not tensor.is_contiguous():
        tensor = tensor.permute(0, 2, 3, 1)  # aminmax would copy a channels-last tensor
    low, high = torch.aminmax(tensor)
    return [float(low), float(high)]
