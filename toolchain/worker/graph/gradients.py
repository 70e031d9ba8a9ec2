"""Running a graph so that torch can take its gradients, with the same bits on every CPU."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from toolchain.worker.graph.convolutions import Convolution
from toolchain.worker.graph.kernels import Observe, PinnedInterpreter
from toolchain.worker.graph.on_cpu import hidden_op, is_hidden


class DifferentiableInterpreter(PinnedInterpreter):
    """A 2D convolution passes the gradient to its input alone."""

    def __init__(self, module: GraphModule, onednn: bool, observe: Observe | None = None) -> None:
        super().__init__(module, onednn, observe)
        self._backwards: dict[Node, Convolution] = {}

    def with_gradients(self, inputs: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
        self._reordered.clear()
        results = self.run(*(it.clone() for it in inputs), enable_io_processing=False)
        self.env.clear()
        return list(results)

    def run_node(self, node: Node) -> Any:
        schema = getattr(node.target, "_schema", None)
        if schema and schema.is_mutable and getattr(node.args[0], "op", "get_attr") != "get_attr":
            self.env[node.args[0]] = self.env[node.args[0]].clone()  # a gradient needs the old one
        return super().run_node(node)

    def _run_plainly(self, node: Node) -> Any:
        if is_hidden(node):
            return hidden_op(node)(*self.fetch_args_kwargs_from_env(node)[0])
        return super()._run_plainly(node)

    def call_pinned(self, node: Node, args: Any, kwargs: Any) -> Any:
        if not self._is_ours(node):
            return super().call_pinned(node, args, kwargs)
        given = dict(zip(("input", "weight", "bias"), args, strict=False)) | kwargs
        forwards = self._convolution(node, given["weight"])
        if node in self._convolutions and node not in self._backwards:
            self._backwards[node] = _transposed(forwards)
        layer = (forwards, self._backwards.get(node), given.get("bias"))
        return _Convolved.apply(given["input"], layer)


def _transposed(it: Convolution) -> Convolution:
    """It takes the gradient with zeros put in where the stride has skipped."""
    weight = it.weight.detach().unflatten(0, (it.groups, -1)).transpose(1, 2).flatten(0, 1)
    reach = (step * (size - 1) for step, size in zip(it.dilation, weight.shape[2:], strict=True))
    padding = [max(0, most - own) for most, own in zip(reach, it.padding, strict=True)]
    return Convolution(weight.flip(2, 3).contiguous(), [1, 1], padding, it.dilation, it.groups)


class _Convolved(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, image: torch.Tensor, layer: Any) -> torch.Tensor:
        forwards, backwards, bias = layer
        context.layer = forwards.with_weight(forwards.weight), backwards  # without its layouts
        context.size = image.shape[2:]
        result: torch.Tensor = forwards(image, bias)
        return result

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        forwards, backwards = context.layer
        form = zip(
            context.size,
            forwards.padding,
            forwards.dilation,
            forwards.weight.shape[2:],
            strict=True,
        )
        dense = [size + 2 * padding - step * (kernel - 1) for size, padding, step, kernel in form]
        if forwards.stride != [1, 1]:
            spread = gradient.new_zeros(len(gradient), *dense, gradient.shape[1]).permute(
                0, 3, 1, 2
            )
            spread[:, :, :: forwards.stride[0], :: forwards.stride[1]] = gradient
            gradient = spread
        result = (backwards or _transposed(forwards))(gradient, None)
        for axis, size in enumerate(context.size, 2):  # padding past the kernel's reach
            result = result.narrow(axis, (result.shape[axis] - size) // 2, size)
        return result, None
