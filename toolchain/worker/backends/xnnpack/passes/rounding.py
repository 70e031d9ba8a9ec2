"""8da8w and 8da4w, and quantized embeddings: these round weights alone, and need no ranges.

The graph gets the ops that torchao's `quantize_` would leave, which XNNPACK recognizes.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter, getitem
from typing import Any, NamedTuple

import executorch.exir.passes._quant_patterns_and_replacements  # noqa: F401 (the embedding ops)
import torch
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torchao.quantization import quant_primitives

from toolchain.catalog.backends.xnnpack import XNNPACK
from toolchain.protocol.results import Repair
from toolchain.worker.backends.xnnpack import speedups
from toolchain.worker.core.upstream import apply_speedups
from toolchain.worker.graph.editing import add_constant, add_op
from toolchain.worker.graph.nodes import repair_of
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.program import Methods, Program
from toolchain.worker.passes.base import Pass, Use

aten, torchao = torch.ops.aten, torch.ops.torchao
_ROWS_AT_A_TIME = 256  # so that each pass stays in the CPU's cache
_SMALLEST_SCALE = 1e-12


class Rounded(NamedTuple):
    codes: torch.Tensor
    scales: torch.Tensor  # one for each group of each row
    bits: int

    @property
    def limits(self) -> tuple[int, int]:
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1

    def values(self) -> torch.Tensor:
        groups = self.codes.unflatten(1, (self.scales.shape[1], -1))
        return (groups * self.scales[..., None]).flatten(1)


def rounded(weight: torch.Tensor, bits: int, group: int) -> Rounded:
    parts = [_rounded_rows(rows, bits, group) for rows in weight.detach().split(_ROWS_AT_A_TIME)]
    return Rounded(torch.cat([it[0] for it in parts]), torch.cat([it[1] for it in parts]), bits)


def _rounded_rows(rows: torch.Tensor, bits: int, group: int) -> tuple[torch.Tensor, torch.Tensor]:
    if bits == 8:
        scales = (rows.abs().amax(1, keepdim=True) / 127).clamp(min=_SMALLEST_SCALE)
        return (rows / scales).round_().to(torch.int8), scales
    search = quant_primitives._choose_qparams_and_quantize_scale_only_hqq
    scales = search(rows, [1, group], -8, 7)[1].bfloat16().float()  # as XNNPACK stores them
    codes = (rows.unflatten(1, (-1, group)) / scales[..., None]).round_().clamp_(-8, 7)
    return codes.flatten(1).to(torch.int8), scales


def bits_of(node: Node, use: Use) -> int | None:
    own = Overrides(use.quantization["overrides"]).precision_of(node)
    return XNNPACK.precision(own or use.quantization["precision"]).weight_bits


def layers(module: GraphModule, use: Use) -> Iterator[tuple[Node, torch.Tensor, int]]:
    """Each linear layer whose weight is to be rounded, with that weight and its bits."""
    for node in module.graph.find_nodes(op="call_function", target=aten.linear.default):
        if (bits := bits_of(node, use)) and node.args[1].op == "get_attr":
            weight = attrgetter(node.args[1].target)(module)
            if weight.dim() == 2 and weight.dtype == torch.float32:
                fits = bits == 8 or weight.shape[1] % use.options["group_size"] == 0
                yield node, weight, bits if fits else 8


def products_as_linears(program: Program, use: Use) -> None:
    """GPT-2's Conv1D is `addmm` with a stored, transposed weight, and others write `x @ weight`."""
    module, transposed = program.module, dict[str, Node]()
    for node in list(module.graph.nodes):
        if node.target is aten.addmm.default and not node.kwargs:
            bias, source, stored = node.args
        elif node.target in (aten.matmul.default, aten.mm.default):
            bias, (source, stored) = None, node.args
        else:
            continue
        if stored.op != "get_attr" or not bits_of(node, use):
            continue
        weight = attrgetter(stored.target)(module)
        if weight.dim() != 2 or (bias and bias.meta["val"].shape != weight.shape[1:]):
            continue
        if stored.target not in transposed:
            transposed[stored.target] = add_constant(module, node, weight.detach().T.contiguous())
        linear = add_op(node, aten.linear.default, source, transposed[stored.target], bias)
        node.replace_all_uses_with(linear)
        module.graph.erase_node(node)
    if transposed:
        module.graph.eliminate_dead_code()
        module.recompile()


def name_of(layer: Node) -> str:
    """The same for each call of a layer, in every method."""
    stored = str(layer.args[1].target)
    is_ours = stored.startswith("repair_constant")
    stack = list(layer.meta.get("nn_module_stack", {}).values())
    return f"{stack[-1][0]} ({stored})" if is_ours and stack else stored


def round_weights(methods: Methods, use: Use) -> list[Repair]:
    nodes = (node for it in methods.values() for node in it.module.graph.nodes)
    if not any(getattr(node.target, "namespace", None) == "torchao" for node in nodes):
        apply_speedups(speedups.__name__, speedups.FOR_ROUNDED_WEIGHTS)
    rounder, repairs, kept = _Rounder(use.options), [], use.findings.get("sensitivity") or ()
    for name, program in methods.items():
        module = program.module
        count = 0
        for node, weight, bits in layers(module, use):
            stored, count = node.args[1], count + 1
            if name_of(node) in kept:
                repairs.append(repair_of("8 bits", node, "4 bits would cost too much accuracy"))
            rounder.round_linear(module, node, weight, 8 if name_of(node) in kept else bits)
            _drop_if_unread(module, stored.target)
        count += rounder.round_embeddings(module) if use.options["embeddings"] else 0
        if count:
            module.graph.eliminate_dead_code()
            # A new module lets go of the float weights.
            methods[name] = replace(program, module=GraphModule(module, module.graph))
    return repairs


def _drop_if_unread(module: GraphModule, name: str) -> None:
    """So that the float weights and the rounded ones are never all in memory together."""
    readers = [it for it in module.graph.find_nodes(op="get_attr") if it.target == name]
    if not any(it.users for it in readers):
        for node in readers:
            module.graph.erase_node(node)
        owner, _, attribute = name.rpartition(".")
        delattr(module.get_submodule(owner), attribute)


class _Rounder:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._known: dict[tuple[Any, ...], Rounded] = {}
        self._inputs: dict[Node, Node] = {}
        self._numbers = itertools.count()

    def _rounded(self, weight: torch.Tensor, bits: int) -> Rounded:
        storage = StorageWeakRef(weight.untyped_storage())
        key = (storage, weight.storage_offset(), weight.shape, weight.stride(), bits)
        if key not in self._known:
            self._known[key] = rounded(weight, bits, self._options["group_size"])
        return self._known[key]

    def _constant(self, module: GraphModule, tensor: torch.Tensor) -> Node:
        name = f"rounded_{next(self._numbers)}"
        module.register_buffer(name, tensor)
        return module.graph.get_attr(name)

    def round_linear(
        self, module: GraphModule, node: Node, weight: torch.Tensor, bits: int
    ) -> None:
        result, source, call = self._rounded(weight, bits), node.args[0], module.graph.call_function
        with module.graph.inserting_before(node):
            if source not in self._inputs:  # each token gets a scale of its own
                block = [1] * (node.meta["val"].dim() - 1) + [weight.shape[1]]
                limits = (torch.int8, -128, 127)
                choice = (source, "ASYMMETRIC", block, *limits, None, None, torch.int8)
                chosen = call(torchao.choose_qparams_affine.default, choice)
                form = (block, *(call(getitem, (chosen, n)) for n in (0, 1)), *limits)
                codes = call(torchao.quantize_affine.default, (source, *form))
                self._inputs[source] = call(torchao.dequantize_affine.default, (codes, *form))
            zeros = torch.zeros_like(result.scales, dtype=torch.int8)
            codes, scales, zero = (self._constant(module, it) for it in (*result[:2], zeros))
            block = [1, weight.shape[1] // result.scales.shape[1]]
            form = (block, scales, zero, torch.int8, *result.limits)
            stored = call(torchao.dequantize_affine.default, (codes, *form))
        node.args = (self._inputs[source], stored, *node.args[2:])

    def round_embeddings(self, module: GraphModule) -> int:
        count, ops = 0, torch.ops.quantized_decomposed
        for node in list(
            module.graph.find_nodes(op="call_function", target=aten.embedding.default)
        ):
            stored, ids = node.args[:2]
            table = attrgetter(stored.target)(module) if stored.op == "get_attr" else None
            if table is None or table.dtype != torch.float32:
                continue
            fits = table.shape[1] % self._options["group_size"] == 0
            result = self._rounded(
                table, 4 if self._options["embeddings"] == "int4" and fits else 8
            )
            op, codes, scales = ops.embedding_byte.dtype, result.codes, result.scales[:, 0].clone()
            if result.bits == 4:
                halves = (result.codes + 8).view(torch.uint8)
                op, scales = ops.embedding_4bit.dtype, result.scales.half().clamp(min=6e-8)
                codes = halves[:, ::2] * 16 + halves[:, 1::2]
            with module.graph.inserting_before(node):
                parts = (self._constant(module, codes.clone()), self._constant(module, scales))
                long_ids = module.graph.call_function(
                    aten._to_copy.default, (ids,), {"dtype": torch.int64}
                )
            is_long = ids.meta["val"].dtype == torch.int64
            node.target, node.kwargs = op, {"dtype": torch.float32}
            node.args = (*parts, None, *result.limits, ids if is_long else long_ids)
            count += 1
        return count


PASS = Pass(
    on_float=products_as_linears,
    on_weights=round_weights,
    rounds=lambda program, use: [
        (node.name, bits) for node, _, bits in layers(program.module, use)
    ],
)
