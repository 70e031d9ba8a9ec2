"""From the recipe's model to exported methods, each with a flat tuple of named outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.export import ExportedProgram

from toolchain.protocol.jobs import Graph, Traced
from toolchain.protocol.signatures import FORWARD, varying_axes
from toolchain.worker.core.calls import ANOTHER, Call, Inputs, load_groups, plain, qualified
from toolchain.worker.core.errors import InputError, lacked_memory
from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.driving.shapes import at_size, resized
from toolchain.worker.export import aliases, data_dependence, dynamic_shapes, state
from toolchain.worker.export.guards import GuardWatch
from toolchain.worker.export.hidden_state import require_no_hidden_state
from toolchain.worker.graph.program import Dynamic, Methods, Program, export
from toolchain.worker.models.attributes import Attributes
from toolchain.worker.models.buffers import Buffers
from toolchain.worker.models.building import Built, build_model
from toolchain.worker.runners.eager import EagerRunner


@dataclass(frozen=True)
class Exported:
    methods: Methods
    built: Built


@dataclass
class _Seen:
    """What a method did while it was traced."""

    outputs: list[str] = field(default_factory=list)
    written: set[str] = field(default_factory=set)
    sets_attributes: bool = False
    watch: GuardWatch = field(default_factory=GuardWatch)


def export_model(graph: Graph, work: WorkFolder) -> Exported:
    examples = load_groups(work / graph["examples"])
    built = build_model(graph["model"], graph["seed"], work)
    return Exported(export_methods(built, examples, graph.get("traced")), built)


def export_methods(built: Built, examples: Mapping[str, Inputs], traced: Traced | None) -> Methods:
    buffers, methods, origins, written = Buffers(built.module), Methods(), {}, set[str]()
    for method in (it for it in examples if it != ANOTHER):
        for name, (example, dynamic) in _forms(Call(method, examples[method]), traced).items():
            methods[name], seen = _export(built, buffers, method, example, dynamic, [])
            origins[name] = method, seen.written | state.used_buffers(methods[name].module, buffers)
            written |= seen.written
            if seen.sets_attributes and not traced:
                earlier = Call(method, examples.get(ANOTHER, example))
                require_no_hidden_state(EagerRunner(built), [earlier], [Call(method, example)])
    for name, (method, used) in origins.items():
        program = methods[name]
        if (task := built.task).token_outputs:
            tokens = [it for it in program.outputs if qualified(method, it) in task.token_outputs]
            caches = sorted(used & written)
            methods[name] = replace(program, caches=caches, token_outputs=tokens)
        elif kept := sorted(used & written):
            methods[name], _ = _export(
                built, buffers, method, program.example, program.dynamic, kept
            )
        elif not program.outputs:
            subject = "the model" if method == FORWARD else method
            raise InputError(f"{subject} returns no tensor, and writes no buffer")
    orders = traced["orders"] if traced else [[FORWARD]]
    return _with_initializers(methods, {name: it[0] for name, it in origins.items()}, orders)


def _forms(first: Call, traced: Traced | None) -> dict[str, tuple[Inputs, Dynamic]]:
    """The file's methods that one of the model's becomes."""
    if not traced:
        return {first.method: (first.inputs, {})}
    signature = traced["signatures"][first.method]
    if sizes := traced["sizes"].get(first.method):
        return {it.method: (it.inputs, {}) for it in (at_size(first, signature, n) for n in sizes)}
    if reason := traced.get("size_limits", {}).get(first.method):
        raise dynamic_shapes.DependsOnSize(first.method, reason)
    example = resized(first, signature, lambda size, *_: max(size, 2))  # torch fixes a size of 1
    dynamic = {(position, axis): bounds for position, axis, bounds in varying_axes(signature)}
    return {first.method: (example.inputs, dynamic)}


def _export(
    built: Built,
    buffers: Buffers,
    method: str,
    example: Inputs,
    dynamic: Dynamic,
    kept: list[str],
) -> tuple[Program, _Seen]:
    """The buffers that `kept` names become inputs and outputs."""
    seen, names = _Seen(), built.input_names(method, len(example))
    built.keep_source_lines(method)
    example = (*example, *(buffers[name].clone() for name in kept))
    flat = _FlatOutputs(built, buffers, method, kept, seen)
    try:
        exported = export(flat, example, dynamic)
    except Exception as error:
        if refusal := data_dependence.refusal_to_export(error):
            raise refusal from None
        if not dynamic or lacked_memory(error):
            raise
        # This raises too, unless the sizes are the cause. torch has marked the example as dynamic.
        _export(built, buffers, method, tuple(map(plain, example[: len(names)])), {}, kept)
        raise dynamic_shapes.refusal_to_export(method, error, dynamic) from error
    guards = seen.watch.guards()
    dynamic_shapes.require_whole_bounds(guards, dynamic, method, names)
    if built.stated_bounds is not None:
        _copy_module_paths(built.module, exported.graph_module)
    # Without in-place ops, since rounding a view would cut it off from the buffer.
    module = _functional(exported, state.REWRITES) if kept else exported.module(check_guards=False)
    if not kept:
        seen.written |= state.written_buffers(module, buffers, built.module)
        has_caches = built.task.token_outputs and seen.written
        if not has_caches and aliases.writes_through_a_view(exported.graph_module):
            module = _functional(exported, state.REWRITES | aliases.REWRITES)
    module.graph.eliminate_dead_code()
    module.recompile()
    data_dependence.require_bounded_sizes(module)
    program = Program(module, example, seen.outputs, names, dynamic, kept, guards=guards)
    return state.made_pure(program) if kept else program, seen


def _functional(exported: ExportedProgram, rewrites: dict[Any, Any]) -> torch.fx.GraphModule:
    module = exported.run_decompositions(dict(rewrites)).module(check_guards=False)
    aliases.drop_writes_to_inputs(module)
    return module


def _with_initializers(
    methods: Methods, origins: dict[str, str], orders: list[list[str]]
) -> Methods:
    """Loading a method sets its initial values, which must not undo what an earlier one wrote."""
    first_users = set()
    for order in orders:
        known = set[str]()
        for method in order:
            used = {it for name in methods if origins[name] == method for it in methods[name].state}
            first_users |= {(method, buffer) for buffer in used - known}
            known |= used
    return {
        name: replace(
            it, initializes=[each for each in it.state if (origins[name], each) in first_users]
        )
        for name, it in methods.items()
    }


def _copy_module_paths(loaded: torch.fx.GraphModule, again: torch.fx.GraphModule) -> None:
    """A loaded graph is flat, so exporting it again forgets the modules that overrides name."""
    stacks = {(it.name, it.target): it.meta.get("nn_module_stack") for it in loaded.graph.nodes}
    for node in again.graph.nodes:
        if stack := stacks.get((node.name, node.target)):
            node.meta["nn_module_stack"] = {
                key: (f"model.{path}".rstrip("."), kind) for key, (path, kind) in stack.items()
            }


class _FlatOutputs(torch.nn.Module):
    def __init__(
        self, built: Built, buffers: Buffers, method: str, kept: list[str], seen: _Seen
    ) -> None:
        super().__init__()
        self.model = built.module

        def trace(model: torch.nn.Module, inputs: Inputs) -> Inputs:
            attributes, own = Attributes(built.module, with_globals=True), len(inputs) - len(kept)
            try:
                for name, value in zip(kept, inputs[own:], strict=True):
                    buffers[name] = value.clone()
                with buffers.noting_writes(seen.written), seen.watch.watching(inputs, built.module):
                    outputs = built.outputs(method, built.call(model, method, inputs[:own]))
                seen.outputs, seen.sets_attributes = list(outputs), bool(attributes.changed())
                return (*outputs.values(), *(buffers[name] for name in kept))
            finally:
                attributes.restore()

        self._trace = trace  # a closure, so that torch does not search what it holds

    def forward(self, *inputs: torch.Tensor) -> Inputs:
        return self._trace(self.model, inputs)
