"""Where quantization error arises: each op by itself, fed with the float model's values."""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from toolchain.protocol.results import Layer
from toolchain.worker.core.calls import Call, qualified
from toolchain.worker.graph.kernels import PinnedInterpreter
from toolchain.worker.graph.nodes import BIASED_OPS, module_of, op_name
from toolchain.worker.graph.observers import observer_calls
from toolchain.worker.graph.work import input_bits
from toolchain.worker.measure.closeness import sqnr_db
from toolchain.worker.passes.saturation import range_that_counts

WORST_LAYERS = 10


def without_observers(prepared: GraphModule) -> GraphModule:
    """The float twin of the graph that `convert` will give: the same nodes, by the same names."""
    graph = Graph()
    graph.output(graph.graph_copy(prepared.graph, {}))
    observers = {node.target for node, _ in observer_calls(prepared)}
    for node in list(graph.find_nodes(op="call_module")):
        if node.target in observers:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    return GraphModule(prepared, graph)


def _is_quantization(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_quantization(node.args[0])
    is_theirs = getattr(node.target, "namespace", None) in ("quantized_decomposed", "torchao")
    return is_theirs and "embedding" not in op_name(node)


def _only_moves_values(node: Node) -> bool:
    """A view or a pool keeps its input's scale. Its error is the one that it was handed."""
    source, user = node.all_input_nodes[0], next(iter(node.users), node)
    return len(node.all_input_nodes) == 1 and source.args[1:] == user.args[1:]


class _SideBySide(PinnedInterpreter):
    def __init__(self, twin: GraphModule, quantized: GraphModule, onednn: bool) -> None:
        super().__init__(twin, onednn)
        self._quantized = PinnedInterpreter(quantized, onednn)
        self._counterparts = {node.name: node for node in quantized.graph.nodes}
        self.rows: list[Layer] = []

    def run_node(self, node: Node) -> Any:
        counterpart = self._counterparts.get(node.name)
        alone = None
        if node.op == "call_function" and counterpart and counterpart.target == node.target:
            alone = self._run_alone(node, counterpart)
        result = super().run_node(node)
        if alone is not None and result.is_floating_point():
            figure = sqnr_db(*(it.clamp(*range_that_counts(node)) for it in (result, alone)))
            layer = Layer(module=module_of(node), node=node.name, op=op_name(node), sqnr_db=figure)
            self.rows.append({**layer, "bits": input_bits(self._counterparts[node.name])})
        return result

    def _run_alone(self, node: Node, counterpart: Node) -> torch.Tensor | None:
        sources = counterpart.all_input_nodes
        if not any(map(_is_quantization, sources)) or _only_moves_values(counterpart):
            return None
        floats = {source.name: self.env[source] for source in node.all_input_nodes}

        def value(source: Node) -> Any:
            if source.op == "get_attr":
                return self._quantized.fetch_attr(source.target)
            if source.name in floats and not _is_quantization(source):
                return torch.utils._pytree.tree_map_only(
                    torch.Tensor, lambda it: it.clone().contiguous(), floats[source.name]
                )
            return call(source)

        def call(target: Node) -> Any:
            args, kwargs = map_arg((target.args, target.kwargs), value)
            return self._quantized.call_pinned(target, args, kwargs)

        result = call(counterpart)
        if not isinstance(result, torch.Tensor):
            return None
        # Its own output is rounded too: follow one quantize and dequantize.
        step = counterpart
        for name in ("quantize_per_tensor", "dequantize_per_tensor"):
            step = next(iter(step.users), step)
            if op_name(step) != name or len(step.all_input_nodes) > 1:
                break
            result = step.target(result, *step.args[1:], **step.kwargs)
        return result


def layers_alone(
    twin: GraphModule, quantized: GraphModule, call: Call, onednn: bool
) -> list[Layer]:
    interpreter = _SideBySide(twin, quantized, onednn)
    interpreter.outputs(call.inputs)
    return [{**it, "node": qualified(call.method, it["node"])} for it in interpreter.rows]


def worst_of(layers: Iterable[Layer]) -> list[Layer]:
    return sorted(layers, key=lambda layer: layer["sqnr_db"])[:WORST_LAYERS]


def with_weights(layers: Iterable[Layer]) -> list[Layer]:
    return [it for it in layers if it["op"] in BIASED_OPS]
