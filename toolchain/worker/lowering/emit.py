"""From a quantized graph to the bytes of a file, with a list of what stays on the CPU."""

import operator
from collections import Counter
from contextlib import ExitStack
from typing import Any

import torch
from torch.fx import Graph, Node

from toolchain.protocol.results import CpuOp, LowerResult
from toolchain.worker.core.errors import InputError, backend_faults
from toolchain.worker.graph.nodes import described, module_of
from toolchain.worker.graph.on_cpu import IS_KEPT_ON_CPU, with_hidden_ops_back
from toolchain.worker.graph.program import Methods, modules_of
from toolchain.worker.graph.work import wide_share
from toolchain.worker.lowering.file_buffers import keep_state_in_buffers
from toolchain.worker.lowering.output_forms import Forms, restore_forms
from toolchain.worker.lowering.what_is_quantized import float_weight_share
from toolchain.worker.passes.applying import Quantizing
from toolchain.worker.process.system import release_memory
from toolchain.worker.runners.host import kernel_names

_DELEGATE = torch.ops.higher_order.executorch_call_delegate


def emit(
    converted: Quantizing,
    soc: str | None,
    options: dict[str, Any],
    forms: Forms,
    constants: dict[str, Any] | None = None,
) -> tuple[bytes, LowerResult]:
    methods, quantization = converted.methods, converted.plan["quantization"]
    release_memory()
    float_weights, wide = float_weight_share(methods), wide_share(modules_of(methods).values())
    cached = _values_in_the_cache(methods)
    with backend_faults():
        with ExitStack() as stack:
            noted = [stack.enter_context(hook()) for hook, _ in converted.hooks("while_lowering")]
            lowered = converted.backend.lower(methods, quantization, soc, options)
        edge = with_hidden_ops_back(lowered.edge)
        noted += [hook(edge) for hook, _ in converted.hooks("on_lowered")]
        restore_forms(edge, forms)
        config = keep_state_in_buffers(edge, methods, lowered.config)
        if constants:
            edge._config_methods = (edge._config_methods or {}) | dict(sorted(constants.items()))
        graphs = [edge.exported_program(name).graph for name in sorted(edge.methods)]
        cpu_ops = _cpu_ops(graphs, lowered.refusals)
        places = {_op_of(node): described(node) for it in graphs for node in _left_on_cpu(it)[::-1]}
        release_memory()
        program = edge.to_executorch(config)
    _require_kernels(program, places)
    return lowered.finish(program.buffer), LowerResult(
        repairs=[it for each in (converted.repairs, *noted) for it in each],
        cpu_ops=cpu_ops,
        float_weights=float_weights,
        wide_share=wide,
        cache_bytes=cached * (lowered.held_as or torch.float32).itemsize or None,
        idle_overrides=[],
        traffic=lowered.traffic,
    )


def _values_in_the_cache(methods: Methods) -> int:
    held, sizes = {name for it in methods.values() for name in it.held}, dict[str, int]()
    for program in methods.values():
        buffers = dict(program.module.named_buffers())
        sizes |= {name: buffers[f"model.{name}"].numel() for name in program.caches}
        for name, tensor in zip(program.inputs, program.example, strict=False):
            if name in held:
                sizes[name] = max(tensor.numel(), sizes.get(name, 0))
    return sum(sizes.values())


def _left_on_cpu(graph: Graph) -> list[Node]:
    plumbing = (operator.getitem, _DELEGATE)
    return [it for it in graph.nodes if it.op == "call_function" and it.target not in plumbing]


def _op_of(node: Node) -> str:
    """`aten::erf` for aten.erf.default."""
    return "::".join(node.target.__name__.split(".")[:2])


def _cpu_ops(graphs: list[Graph], refusals: dict[str, str]) -> list[CpuOp]:
    left: Counter[tuple[str, str, str]] = Counter()
    splitting = set()
    for graph in graphs:
        between = _between_partitions(graph)
        for node in _left_on_cpu(graph):
            op = node.target.__name__
            reason = refusals.get(node.name) or refusals.get(op)
            if node.meta.get(IS_KEPT_ON_CPU):
                reason = "a repair keeps it here"
            key = (op, module_of(node), reason or "the backend does not take this op here")
            left[key] += 1
            if node in between:
                splitting.add(key)
    return [
        CpuOp(op=key[0], module=key[1], reason=key[2], count=count, splits=key in splitting)
        for key, count in left.items()
    ]


def _between_partitions(graph: Graph) -> set[Node]:
    after: set[Node] = set()
    before: set[Node] = set()
    for node in graph.nodes:
        if node.target is _DELEGATE or not after.isdisjoint(node.all_input_nodes):
            after.add(node)
    for node in reversed(graph.nodes):
        if node.target is _DELEGATE or not before.isdisjoint(node.users):
            before.add(node)
    return after & before


def _require_kernels(program: Any, places: dict[str, str]) -> None:
    """Upstream writes such a file, and it fails only when an app loads it."""
    needed = {
        f"{op.name}.{op.overload}".rstrip(".")
        for plan in program.executorch_program.execution_plan
        for op in plan.operators
    }
    if missing := sorted(needed - kernel_names()):
        found = filter(None, (places.get(name.partition(".")[0]) for name in missing))
        listed = "".join(f"\n  {place}" for place in found)
        raise InputError(
            f"the file would not load: the backend does not take {', '.join(missing)}, and "
            "ExecuTorch's runtime has no kernel for that. Rewrite that part of the model, or move "
            f"it into the app.{listed}"
        )
