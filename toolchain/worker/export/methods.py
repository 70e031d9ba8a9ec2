"""From the recipe's model to exported methods, each with a flat tuple of named outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram

from toolchain.protocol.jobs import Traced
from toolchain.protocol.signatures import FORWARD, varying_axes
from toolchain.worker.core.app_cache import MASKS, CacheForm
from toolchain.worker.core.calls import Call, Inputs, plain, qualified
from toolchain.worker.core.errors import InputError, lacked_memory
from toolchain.worker.driving.shapes import at_size, resized
from toolchain.worker.export import aliases, data_dependence, dynamic_shapes, state
from toolchain.worker.export.guards import Guards, GuardWatch
from toolchain.worker.graph.program import Dynamic, Methods, Program, export
from toolchain.worker.models.attributes import Attributes
from toolchain.worker.models.buffers import Buffers
from toolchain.worker.models.building import Built


class Export(NamedTuple):
    program: Program
    exported: ExportedProgram  # from which `finished` makes the program's module
    is_functional: bool
    guards: Guards


@dataclass
class _Seen:
    """What a method did while it was traced."""

    outputs: list[str] = field(default_factory=list)
    written: set[str] = field(default_factory=set)
    watch: GuardWatch = field(default_factory=GuardWatch)


def export_methods(
    built: Built, examples: Mapping[str, Inputs], traced: Traced, orders: list[list[str]]
) -> dict[str, Export]:
    """`orders` are those in which the samples first call the methods."""
    buffers, exports, origins, written = Buffers(built.module), dict[str, Export](), {}, set[str]()
    cache = built.task.cache_form
    for method, inputs in examples.items():
        first = cache.empty().whole(Call(method, inputs)) if cache else Call(method, inputs)
        for name, (example, dynamic) in _forms(first, traced).items():
            exports[name], seen = _export(built, buffers, method, example, dynamic, [])
            used = state.used_buffers(exports[name].program.module, buffers)
            origins[name] = method, seen.written | used
            written |= seen.written
    methods = {name: it.program for name, it in exports.items()}
    for name, (method, used) in origins.items():
        program = methods[name]
        if (task := built.task).token_outputs:
            tokens = [it for it in program.outputs if qualified(method, it) in task.token_outputs]
            caches = sorted(used & written)
            methods[name] = replace(program, caches=caches, token_outputs=tokens)
            if cache:
                methods[name] = _with_an_app_cache(methods[name], method, cache)
        elif kept := sorted(used & written):
            again, _ = _export(built, buffers, method, program.example, program.dynamic, kept)
            exports[name], methods[name] = again, again.program
        elif not program.outputs:
            subject = "the model" if method == FORWARD else method
            raise InputError(f"{subject} returns no tensor, and writes no buffer")
    methods = _with_initializers(methods, {name: it[0] for name, it in origins.items()}, orders)
    return {name: it._replace(program=methods[name]) for name, it in exports.items()}


def _with_an_app_cache(program: Program, method: str, cache: CacheForm) -> Program:
    inputs = [*cache.steps.get(method, program.inputs)]
    return replace(
        program,
        inputs=inputs,
        outputs=program.token_outputs,
        held=program.outputs[len(program.token_outputs) :],
        masks=[it for it in inputs if it in MASKS],
        window=cache.window,
    )


def _forms(first: Call, traced: Traced) -> dict[str, tuple[Inputs, Dynamic]]:
    """The file's methods that one of the model's becomes."""
    signature = traced["signatures"][first.method]
    if sizes := traced["sizes"].get(first.method):
        return {it.method: (it.inputs, {}) for it in (at_size(first, signature, n) for n in sizes)}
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
) -> tuple[Export, _Seen]:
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
    rewrites: dict[Any, Any] = state.REWRITES if kept else {}
    if not kept:
        module = exported.module(check_guards=False)
        seen.written |= state.written_buffers(module, buffers, built.module)
        has_caches = built.task.token_outputs and seen.written
        if not has_caches and aliases.writes_through_a_view(exported.graph_module):
            rewrites = state.REWRITES | aliases.REWRITES
    if rewrites:
        exported = exported.run_decompositions(dict(rewrites))
        module = exported.module(check_guards=False)
    program = finished(Program(module, example, seen.outputs, names, dynamic, kept), bool(rewrites))
    data_dependence.require_bounded_sizes(module)
    return Export(program, exported, bool(rewrites), guards), seen


def finished(program: Program, is_functional: bool) -> Program:
    """Takes the module as torch gives it."""
    if is_functional:
        aliases.drop_writes_to_inputs(program.module)
    program.module.graph.eliminate_dead_code()
    program.module.recompile()
    return state.made_pure(program) if program.state else program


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
                seen.outputs = list(outputs)
                return (*outputs.values(), *(buffers[name] for name in kept))
            finally:
                attributes.restore()

        self._trace = trace  # a closure, so that torch does not search what it holds

    def forward(self, *inputs: torch.Tensor) -> Inputs:
        return self._trace(self.model, inputs)
