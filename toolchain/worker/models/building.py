"""Building the recipe's model, and calling its methods."""

import inspect
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from toolchain.protocol.jobs import Method, Model
from toolchain.protocol.signatures import FORWARD
from toolchain.worker.core.calls import Inputs
from toolchain.worker.core.determinism import seed_everything
from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.core.trees import named_tensors
from toolchain.worker.core.user_code import arguments, find
from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.models import camera
from toolchain.worker.models.checkpoints import load_weights
from toolchain.worker.models.task import Task, task_for
from toolchain.worker.process.system import trim_heap

Bounds = dict[int, list[int | None]]  # by axis; a .pt2 may leave the most open
_BYTES_BETWEEN_TRIMS = 2**24


@dataclass(frozen=True)
class Built:
    module: torch.nn.Module
    methods: dict[str, Method]
    task: Task
    unused_weights: list[str] = field(default_factory=list)
    stated_bounds: list[Bounds] | None = None  # of each input of a .pt2
    normalization: camera.Layer | None = None
    # By input and axis, where a .pt2 takes only every nth size, as with `8 * Dim(...)`.
    stated_steps: dict[tuple[int, int], int] = field(default_factory=dict)

    def input_names(self, method: str, count: int | None = None) -> list[str]:
        names = self.methods[method]["inputs"]
        if names is None:
            names = list(_parameters(self.module, method))
            names += (f"input_{position}" for position in range(len(names), count or 0))
            return names[:count]
        return names

    def call(self, module: torch.nn.Module, method: str, inputs: Inputs) -> Any:
        """`module` is this model, as a tracer may have wrapped it."""
        names, parameters = self.methods[method]["inputs"], _parameters(self.module, method)
        function = _function(module, method)
        if self.normalization:
            inputs = (camera.normalized(inputs[0], self.normalization), *inputs[1:])
        if not names or list(parameters)[: len(names)] == names:
            return function(*inputs)
        if self.stated_bounds is None and all(name in parameters for name in names):
            return function(**dict(zip(names, inputs, strict=True)))
        if any(it in parameters and list(parameters).index(it) != n for n, it in enumerate(names)):
            raise RecipeMismatch(
                f"`model.methods.{method}.inputs` is ({', '.join(names)}), and the method takes "
                f"({', '.join(parameters)}). Use the method's own names."
            )
        return function(*inputs)

    def keep_source_lines(self, method: str) -> None:
        """torch notes a node's line only in functions that are called `forward`, or registered."""
        register = getattr(torch.fx.proxy, "_register_stack_trace_anchor", None)
        if register and method != FORWARD:
            register(_function(self.module, method))

    def outputs(self, method: str, returned: Any) -> dict[str, torch.Tensor]:
        """Those that the file keeps, by name."""
        outputs, wanted = named_tensors(returned), self.methods[method]["outputs"]
        chosen = {} if wanted else outputs
        for key in wanted or ():
            names = [name for name in outputs if f"{name}.".startswith(f"{key}.")]
            if not names and key.isdecimal():
                names = list(outputs)[int(key) : int(key) + 1]
            if not names:
                where = "model" if method == FORWARD else f"model.methods.{method}"
                raise RecipeMismatch(
                    f"`{where}.outputs` names {key!r}, and the model's outputs are: "
                    + ", ".join(outputs)
                )
            chosen |= {name: outputs[name] for name in names}
        return chosen


def _function(module: torch.nn.Module, method: str) -> Any:
    # Calling the module itself runs its hooks too.
    function = module if method == FORWARD else getattr(module, method, None)
    if not callable(function):
        raise RecipeMismatch(f"the model has no method {method}; correct it in `model.methods`")
    return function


def _parameters(module: torch.nn.Module, method: str) -> list[str]:
    function = _function(module, method)
    found = inspect.signature(getattr(function, "forward", function)).parameters.values()
    return [it.name for it in found if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]


def build_model(spec: Model, seed: int, work: WorkFolder) -> Built:
    built = _as_written(spec, seed, work)
    if not spec["normalization"]:
        return built
    if bounds := built.stated_bounds:
        bounds[0] = {camera.AXES[axis]: it for axis, it in bounds[0].items()}
    steps = {
        (n, axis if n else camera.AXES[axis]): it for (n, axis), it in built.stated_steps.items()
    }
    return replace(built, stated_steps=steps, normalization=camera.layer_for(spec["normalization"]))


def _as_written(spec: Model, seed: int, work: WorkFolder) -> Built:
    def task_of(model: torch.nn.Module) -> Task:
        return task_for(model, spec["task"], spec.get("about"), work)

    seed_everything(seed, "model")
    if spec["exported"]:
        with (work / spec["exported"]).open("rb") as stream:
            program = torch.export.load(stream)
        module = _without_training(program.module())
        bounds, steps = _sizes_of(program)
        return Built(
            module, spec["methods"], task_of(module), stated_bounds=bounds, stated_steps=steps
        )
    assert spec["factory"]
    model = find(spec["factory"]["code"], work)(**arguments(spec["factory"], work))
    if not isinstance(model, torch.nn.Module):
        raise InputError(
            f"`model.factory` returned a {type(model).__name__}, not a torch.nn.Module"
        )
    unused = load_weights(model, work / spec["weights"]) if spec["weights"] else []
    model.eval()
    _copy_weights(model)
    return Built(model, spec["methods"], task_of(model), unused)


def _copy_weights(model: torch.nn.Module) -> None:
    """Each gets plain memory of its own. The heap would keep what a loader's threads had."""
    copied = 0
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
        if (copied := copied + tensor.nbytes) > _BYTES_BETWEEN_TRIMS:
            trim_heap()
            copied = 0


def _sizes_of(
    program: torch.export.ExportedProgram,
) -> tuple[list[Bounds], dict[tuple[int, int], int]]:
    inputs = program.graph_signature.user_inputs
    values = (it.meta["val"] for it in program.graph.nodes if it.name in inputs)
    found: list[Bounds] = []
    steps = {}
    for position, value in enumerate(values):
        found.append({})
        for axis, size in enumerate(getattr(value, "shape", ())):
            if isinstance(size, torch.SymInt) and not size.node.expr.is_number:
                span = program.range_constraints[size.node.expr]
                most = int(span.upper) if span.upper < 2**31 else None
                found[-1][axis] = [max(1, int(span.lower)), most]
                steps[position, axis] = int(size.node.expr.as_coeff_Add()[1].as_coeff_Mul()[0])
    return found, steps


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
