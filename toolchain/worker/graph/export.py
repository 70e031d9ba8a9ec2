"""From the recipe's model to exported methods, each with a flat tuple of named outputs."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from toolchain.protocol.jobs import Graph, Model
from toolchain.worker.calls import FORWARD, Inputs, load_groups
from toolchain.worker.determinism import seed_everything
from toolchain.worker.errors import InputError, RecipeMismatch
from toolchain.worker.graph import data_dependence
from toolchain.worker.graph.weights import load_weights
from toolchain.worker.process.work_folder import WorkFolder
from toolchain.worker.user_code import arguments, find


@dataclass(frozen=True)
class Program:
    """One method."""

    module: torch.fx.GraphModule
    example: Inputs
    outputs: list[str]


Methods = dict[str, Program]


@dataclass(frozen=True)
class Exported:
    methods: Methods
    unused_weights: list[str]


def modules_of(methods: Methods) -> dict[str, torch.fx.GraphModule]:
    return {name: program.module for name, program in methods.items()}


def export_model(graph: Graph, work: WorkFolder) -> Exported:
    examples = load_groups(work / graph["examples"])
    seed_everything(graph["seed"], "model")
    model, unused = _build(graph["model"], work)
    methods = {name: _export(model, name, it, graph["model"]) for name, it in examples.items()}
    return Exported(methods, unused)


def _export(model: torch.nn.Module, method: str, example: Inputs, spec: Model) -> Program:
    names: list[str] = []
    wrapped = _FlatOutputs(model, method, spec["outputs"], names.extend)
    try:
        module = torch.export.export(wrapped, example, strict=False).module(check_guards=False)
    except GuardOnDataDependentSymNode as error:
        raise data_dependence.refusal_to_export(error) from None
    if spec["exported"]:
        _copy_module_paths(model, module)
    module.graph.eliminate_dead_code()
    module.recompile()
    data_dependence.require_bounded_sizes(module)
    return Program(module, example, list(dict.fromkeys(names)))


def _build(spec: Model, work: WorkFolder) -> tuple[torch.nn.Module, list[str]]:
    if spec["exported"]:
        with (work / spec["exported"]).open("rb") as stream:
            return _without_training(torch.export.load(stream).module()), []
    assert spec["factory"]
    model = find(spec["factory"]["code"], work)(**arguments(spec["factory"], work))
    if not isinstance(model, torch.nn.Module):
        raise InputError(
            f"`model.factory` returned a {type(model).__name__}, not a torch.nn.Module"
        )
    unused = load_weights(model, work / spec["weights"]) if spec["weights"] else []
    model.eval()
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return model, unused


def _without_training(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    for node in module.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        given = (
            dict(zip((it.name for it in schema.arguments), node.args, strict=False))
            if schema
            else {}
        )
        if given.get("training") is True or given.get("train") is True:
            raise InputError(
                f"the .pt2 was exported in training mode ({node.name}), which is now part of its "
                "graph. Call `model.eval()` and export it again."
            )
    return module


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
        self, model: torch.nn.Module, method: str, wanted: list[str] | None, tell: Any
    ) -> None:
        super().__init__()
        self.model = model
        self._method = method
        self._wanted = wanted
        self._tell = tell

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # Calling the module itself runs its hooks too.
        method = self.model if self._method == FORWARD else getattr(self.model, self._method)
        outputs = dict(_named_tensors(method(*inputs), ""))
        if not outputs:
            raise InputError("the model returns no tensor")
        chosen = _choose(outputs, self._wanted) if self._wanted else outputs
        self._tell(chosen)
        return tuple(chosen.values())


def _named_tensors(value: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name or "0", value
        return
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif isinstance(value, tuple | list):
        value = dict(enumerate(value))
    elif dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)
    for key, item in value.items() if isinstance(value, Mapping) else ():
        yield from _named_tensors(item, f"{name}.{key}" if name else str(key))


def _choose(outputs: dict[str, torch.Tensor], wanted: list[str]) -> dict[str, torch.Tensor]:
    chosen: dict[str, torch.Tensor] = {}
    for key in wanted:
        names = [name for name in outputs if f"{name}.".startswith(f"{key}.")]
        if not names and key.isdecimal():
            names = list(outputs)[int(key) : int(key) + 1]
        if not names:
            raise RecipeMismatch(
                f"`model.outputs` names {key!r}, and the model's outputs are: {', '.join(outputs)}"
            )
        chosen |= {name: outputs[name] for name in names}
    return chosen
