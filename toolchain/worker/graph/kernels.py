"""Running a graph with float kernels that give the same bits on every x86-64 CPU with AVX2.

MKL is pinned to its slow portable path, so convolutions go to oneDNN's AVX2 kernels by name.
Changing anything here can change the hash of every quantized file.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

aten = torch.ops.aten
# From this dilation on, oneDNN leaves its direct kernel for a GEMM that differs between CPUs.
_WIDE_DILATION = 4
_CONVOLUTIONS = (aten.conv2d.default, aten.conv2d.padding)
# These work on each element alone, so activations may stay in oneDNN's channels-last order.
_ANY_LAYOUT = {
    "add", "mul", "relu", "hardtanh", "relu6", "quantize_per_tensor", "dequantize_per_tensor",
}  # fmt: skip

Observe = Callable[[Node, torch.Tensor], None]


class PinnedInterpreter(Interpreter):
    """Observers pass their input through, after showing it to `observe`, which may replace it.

    With `observe` there are many samples to come, so weights are kept in oneDNN's own layout too.
    """

    def __init__(self, module: GraphModule, onednn: bool, observe: Observe | None = None) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._onednn = onednn
        self._observe = observe
        self._packed: dict[tuple[object, ...], torch.Tensor] = {}
        self._reordered: set[Node] = set()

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
        if _restores_a_weight(node):
            if (node,) not in self._packed:
                self._packed[node,] = super().run_node(node)
            return self._packed[node,]
        if node.target in _CONVOLUTIONS and self._onednn:
            result = self._convolution(node, *self.fetch_args_kwargs_from_env(node))
            if result is not None:
                return self._keep_or_restore(node, result)
        reordered = [source for source in node.all_input_nodes if source in self._reordered]
        if reordered and _takes_any_layout(node):
            return self._keep_or_restore(node, super().run_node(node))
        for source in reordered:
            self._restore(source)
        return super().run_node(node)

    def call_pinned(self, node: Node, args: Any, kwargs: Any) -> Any:
        """One node on given values."""
        is_ours = node.target in _CONVOLUTIONS and self._onednn
        result = self._convolution(node, args, kwargs) if is_ours else None
        return node.target(*args, **kwargs) if result is None else result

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

    def _convolution(self, node: Node, args: Any, kwargs: Any) -> torch.Tensor | None:
        """None for a case that is left to torch."""
        defaults = {"bias": None, "stride": [1], "padding": [0], "dilation": [1], "groups": 1}
        given = defaults | dict(zip(("input", "weight", *defaults), args, strict=False)) | kwargs
        image, weight, bias, groups = (given[key] for key in ("input", "weight", "bias", "groups"))
        if image.dim() != 4 or image.dtype != torch.float32 or isinstance(given["padding"], str):
            return None
        stride, padding, dilation = (
            (list(given[key]) * 2)[:2] for key in ("stride", "padding", "dilation")
        )
        image = image.contiguous(memory_format=torch.channels_last)
        key = (node,) if self._observe and self._is_fixed(node.args[1]) else None
        if max(dilation) >= _WIDE_DILATION or max(padding) >= _WIDE_DILATION:
            return self._tap_by_tap(key, image, weight, bias, stride, padding, dilation, groups)
        return self._direct(key, image, weight, bias, padding, stride, dilation, groups)

    def _is_fixed(self, weight: Node) -> bool:
        if self._is_observer(weight):
            weight = weight.args[0]
        is_stored = weight.op == "get_attr"
        return is_stored and isinstance(self.fetch_attr(weight.target), torch.nn.Parameter)

    def _direct(
        self, key: tuple[object, ...] | None, image: Any, weight: Any, bias: Any, *geometry: Any
    ) -> torch.Tensor:
        packed = self._packed.get(key) if key else None
        if packed is None:
            packed = torch.ops.mkldnn._reorder_convolution_weight(
                weight.contiguous(), *geometry, list(image.shape)
            )
            if key:
                self._packed[key] = packed
        return torch.ops.mkldnn._convolution_pointwise(
            image, packed, bias, *geometry, "none", [], ""
        )

    def _tap_by_tap(
        self,
        key: tuple[object, ...] | None,
        image: Any,
        weight: Any,
        bias: Any,
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        groups: int,
    ) -> torch.Tensor:
        """One 1x1 convolution for each kernel position, which also skips the padding's zeros."""
        rows, columns = (
            _taps(image.shape[2 + n], weight.shape[2 + n], stride[n], padding[n], dilation[n])
            for n in (0, 1)
        )
        shape = (image.shape[0], rows[0], columns[0], weight.shape[0])
        result = (torch.zeros(shape) if bias is None else bias.expand(shape).clone()).contiguous()
        result = result.permute(0, 3, 1, 2)
        for row, rows_in, rows_out in rows[1]:
            for column, columns_in, columns_out in columns[1]:
                part = image[:, :, rows_in, columns_in].contiguous(
                    memory_format=torch.channels_last
                )
                tap = weight[:, :, row : row + 1, column : column + 1]
                geometry = ([0, 0], [1, 1], [1, 1], groups)
                product = self._direct(key and (*key, row, column), part, tap, None, *geometry)
                result[:, :, rows_out, columns_out] += product
        return result


def _taps(
    size: int, kernel: int, stride: int, padding: int, dilation: int
) -> tuple[int, list[tuple[int, slice, slice]]]:
    """Along one axis: the output's size, and what each tap reads and writes outside the padding."""
    out = (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
    taps = []
    for tap in range(kernel):
        shift = tap * dilation - padding
        first, last = max(0, -(shift // stride)), min(out - 1, (size - 1 - shift) // stride)
        if first <= last:
            read = slice(first * stride + shift, last * stride + shift + 1, stride)
            taps.append((tap, read, slice(first, last + 1)))
    return out, taps


def _restores_a_weight(node: Node) -> bool:
    """A language model is called too often to do that each time."""
    is_torchaos = getattr(node.target, "namespace", None) == "torchao"
    return is_torchaos and all(source.op == "get_attr" for source in node.all_input_nodes)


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
