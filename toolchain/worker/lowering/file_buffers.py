"""Turning a lowered method's state from inputs and outputs back into buffers of the file.

No backend sees a buffer. One inside a QNN delegate starts as garbage, and a method that only reads
a buffer would have it compiled in as a constant.
"""

from dataclasses import replace
from typing import Any

import torch
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.dialects._ops import ops
from executorch.exir.passes import MemoryPlanningPass
from torch.export import ExportedProgram
from torch.export.graph_signature import (
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx import Node
from torch.utils._pytree import tree_structure

from toolchain.worker.core.errors import InputError
from toolchain.worker.export.hidden_state import CURE
from toolchain.worker.graph.nodes import op_name
from toolchain.worker.graph.program import Methods, Program

_MAY_SHARE_MEMORY = ("view_copy", "squeeze_copy", "unsqueeze_copy", "select_copy", "slice_copy")


def keep_state_in_buffers(
    edge: Any, methods: Methods, config: ExecutorchBackendConfig
) -> ExecutorchBackendConfig:
    for name, program in methods.items():
        lowered = edge.exported_program(name)
        unseen = list(lowered.graph_signature.buffers_to_mutate.values())
        if unseen and not program.caches:
            raise InputError(f"{name} writes {unseen[0]} in a way that cannot be followed. {CURE}")
        if program.state:
            _take_state_in(lowered, program)
    if len(methods) == 1 or not any(it.state or it.caches for it in methods.values()):
        return config
    # Also for a buffer that one method has alone: the others may use its memory otherwise.
    return replace(config, memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=True))


def _take_state_in(lowered: ExportedProgram, program: Program) -> None:
    graph, signature = lowered.graph, lowered.graph_signature
    placeholders = {node.name: node for node in graph.find_nodes(op="placeholder")}
    stored = [it for it in signature.input_specs if it.kind != InputKind.USER_INPUT]
    given = [it for it in signature.input_specs if it.kind == InputKind.USER_INPUT]
    own, buffers = given[: len(given) - len(program.state)], dict[Node, InputSpec]()
    for spec, (name, value) in zip(given[len(own) :], program.initial_state.items(), strict=True):
        node = placeholders[spec.arg.name]
        buffers[node] = InputSpec(InputKind.BUFFER, spec.arg, _stored_as(name), persistent=True)
        lowered.state_dict[_stored_as(name)] = value.clone()
        # ExecuTorch drops the value otherwise. Its runtimes clear their memory, which gives zeros.
        node.meta["et_init_buffer"] = name in program.initializes and bool(value.any())
        if own:
            placeholders[own[0].arg.name].prepend(node)
    signature.input_specs[:] = [*stored, *buffers.values(), *own]

    output = graph.output_node()
    results = [_copy(it, output) if _source(it) in buffers else it for it in output.args[0]]
    specs = [
        replace(spec, arg=TensorArgument(node.name))
        for spec, node in zip(signature.output_specs, results, strict=True)
    ]
    count = len(results) - len(program.writes)
    written = [
        OutputSpec(OutputKind.BUFFER_MUTATION, spec.arg, _stored_as(name))
        for spec, name in zip(specs[count:], program.writes, strict=True)
    ]
    signature.output_specs[:] = [*written, *specs[:count]]
    output.args = ((*results[count:], *results[:count]),)
    call = lowered.module_call_graph[0].signature
    call.in_spec = tree_structure(((0,) * len(own), {}))
    call.out_spec = tree_structure((0,) * len(program.outputs))
    lowered.graph_module.recompile()


def _stored_as(buffer: str) -> str:
    """The same in every method, since that is how ExecuTorch knows a shared buffer."""
    return f"state.{buffer}"


def _source(node: Node) -> Node:
    while op_name(node) in _MAY_SHARE_MEMORY:
        node = node.args[0]
    return node


def _copy(node: Node, before: Node) -> Node:
    """A buffer's old value has to be set aside before any buffer is written."""
    with node.graph.inserting_before(before):
        copy = node.graph.call_function(ops.edge.aten.clone.default, (node,))
    with node.meta["val"].fake_mode:
        copy.meta["val"] = torch.clone(node.meta["val"])
    return copy
