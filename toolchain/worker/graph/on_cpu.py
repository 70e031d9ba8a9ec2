"""Leaving one op to ExecuTorch's own kernels, whatever the backend.

The op is hidden inside a custom op, which no quantizer annotates and no partitioner takes. Once
the rest is delegated, the real op takes its place again.
"""

import itertools
from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, to_edge
from executorch.exir.dialects._ops import ops
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.fx.passes.infra.pass_base import PassResult
from torch.utils._pytree import tree_map_only

from toolchain.worker.graph.editing import add_op, fake_mode_of
from toolchain.worker.graph.work import HIDDEN_WORK, multiply_adds

IS_KEPT_ON_CPU = "kept_on_cpu"  # a key of a node's meta
_LIBRARY = torch.library.Library("ptebuild", "FRAGMENT")
_numbers = itertools.count()
_hidden: dict[str, "_OneOp"] = {}


class _OneOp(torch.nn.Module):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self.op, self.arguments, self.sources = (
            node.target,
            (node.args, node.kwargs),
            node.all_input_nodes,
        )
        self.dtypes = [source.meta["val"].dtype for source in self.sources]
        self.place = {key: node.meta.get(key) for key in ("nn_module_stack", "stack_trace")}

    def forward(self, *tensors: torch.Tensor) -> Any:
        # A backend may have narrowed int64 inputs by now.
        given = {
            source: tensor if tensor.dtype == dtype else tensor.to(dtype)
            for source, tensor, dtype in zip(self.sources, tensors, self.dtypes, strict=True)
        }
        args, kwargs = map_arg(self.arguments, given.__getitem__)
        if self.op._schema.is_mutable:
            args = (args[0].clone(), *args[1:])
        return tree_map_only(torch.Tensor, torch.Tensor.contiguous, self.op(*args, **kwargs))


def can_hide(node: Node) -> bool:
    value = node.meta.get("val")
    values = value if isinstance(value, tuple | list) else [value]
    tensors = [*values, *(source.meta.get("val") for source in node.all_input_nodes)]
    is_op = isinstance(node.target, torch._ops.OpOverload) and not is_hidden(node)
    return is_op and all(isinstance(it, torch.Tensor) and not free_symbols(it) for it in tensors)


def is_hidden(node: Node) -> bool:
    return getattr(node.target, "namespace", None) == _LIBRARY.ns


def hidden_op(node: Node) -> torch.nn.Module:
    return _hidden[node.target._schema.name.rpartition(":")[2]]


def hide(node: Node) -> None:
    """The node keeps its name. Its module has to be recompiled afterwards."""
    op, name, value = _OneOp(node), f"on_cpu_{next(_numbers)}", node.meta["val"]
    is_one = isinstance(value, torch.Tensor)
    forms = [(it.shape, it.dtype) for it in ([value] if is_one else value)]

    def run(*tensors: torch.Tensor) -> Any:
        return op(*tensors).clone() if is_one else [it.clone() for it in op(*tensors)]

    def shapes(*tensors: torch.Tensor) -> Any:
        empty = [torch.empty(shape, dtype=dtype) for shape, dtype in forms]
        return empty[0] if is_one else empty

    parameters = ", ".join(f"Tensor input{n}" for n in range(len(op.sources)))
    _LIBRARY.define(f"{name}({parameters}) -> {'Tensor' if is_one else 'Tensor[]'}")
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"{_LIBRARY.ns}::{name}", shapes, lib=_LIBRARY)
    _hidden[name], node.meta[HIDDEN_WORK] = op, multiply_adds(node)
    node.target = getattr(torch.ops.ptebuild, name).default
    node.args, node.kwargs = tuple(op.sources), {}


def with_hidden_ops_back(edge: Any) -> Any:
    return edge.transform([_bring_back]) if _hidden else edge


def _alike(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)


def _inputs_of(part: ExportedProgram, node: Node) -> dict[Node, Node]:
    """A number among the op's arguments has become a constant, which the method lacks."""
    signature, given, inputs = part.graph_signature, iter(node.args), {}
    names = signature.inputs_to_lifted_tensor_constants | signature.inputs_to_buffers
    for it in part.graph.find_nodes(op="placeholder"):
        if it.name in names:
            number = (part.state_dict | part.constants)[names[it.name]]
            op = ops.edge.aten.scalar_tensor.default
            inputs[it] = add_op(node, op, number.item(), dtype=number.dtype)
            inputs[it].meta[IS_KEPT_ON_CPU] = True
        else:
            inputs[it] = next(given)
    return inputs


def _bring_back(module: GraphModule) -> PassResult:
    graph = module.graph
    for node in [it for it in graph.nodes if is_hidden(it)]:
        op = hidden_op(node)
        example = tuple(
            torch.zeros(it.meta["val"].shape, dtype=it.meta["val"].dtype) for it in node.args
        )
        config = EdgeCompileConfig(_check_ir_validity=False)
        part = to_edge(torch.export.export(op, example), compile_config=config).exported_program()
        copies = _inputs_of(part, node)
        with graph.inserting_before(node):
            outputs = graph.graph_copy(part.graph, copies)
        for original, copy in copies.items():
            if original.op != "placeholder":
                copy.meta |= {key: it for key, it in op.place.items() if it}
                copy.meta[IS_KEPT_ON_CPU] = True
                with fake_mode_of(node):  # the part was traced in another
                    copy.meta["val"] = tree_map_only(torch.Tensor, _alike, copy.meta.get("val"))
        if isinstance(node.meta["val"], torch.Tensor):
            node.replace_all_uses_with(outputs[0])
        for item in list(node.users):
            item.replace_all_uses_with(outputs[item.args[1]])
            graph.erase_node(item)
        graph.erase_node(node)
    module.recompile()
    return PassResult(module, True)
