"""Rounding a layer's weights or its input shifts each channel's mean. Its bias shifts back."""

from collections import Counter

import torch
from torch.fx import GraphModule, Node

from toolchain.protocol.jobs import Plan
from toolchain.worker.core.calls import qualified
from toolchain.worker.graph.nodes import BIASED_OPS, op_name
from toolchain.worker.graph.observers import levels_of, watched
from toolchain.worker.graph.program import Program
from toolchain.worker.passes.accuracy.errors import NARROW, SHIFTS, total_of
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.study import Study

Shifts = dict[str, list[float]]

_WORTH_STORING = 0.002  # as a share of all errors of its kind


def _search(study: Study, _: Use) -> dict[str, Shifts] | None:
    trials = study.trials
    if not trials.has_more_to_win:
        return None
    errors = trials.errors(study.plan)
    least = _WORTH_STORING * total_of(errors, "weights")
    worst = (name for name, error in errors["weights"].items() if error > least)
    weights = {it: errors["weight_shifts"][it] for it in worst}
    found = {"weights": _undone(weights), "inputs": _undone(errors["input_shifts"])}
    if found["inputs"] and trials.lowers_the_share("bias correction", _with(study, found)):
        return found
    found["inputs"] = {}
    helps = weights and trials.helps("bias correction", _with(study, found), "weights")
    return found if helps else None


def _with(study: Study, found: dict[str, Shifts]) -> Plan:
    return study.trials.with_found(bias_correction=found)


def _undone(shifts: Shifts) -> Shifts:
    return {name: [float(f"{-it:.3g}") for it in each] for name, each in shifts.items()}


def _correct(program: Program, use: Use) -> None:
    if not use.found:
        return
    module = program.module
    layers = [it for it in module.graph.nodes if op_name(it) in BIASED_OPS and _bias_of(it)]
    readers = Counter(map(_bias_of, layers))
    for layer in (it for it in layers if readers[_bias_of(it)] == 1):
        path, _, attribute = _bias_of(layer).rpartition(".")
        for part, rounded in zip(("inputs", "weights"), layer.args, strict=False):
            shift = use.found[part].get(qualified(use.method, layer.name))
            if shift and _is_narrow(module, rounded):
                bias = getattr(owner := module.get_submodule(path), attribute)
                value = bias.detach() + torch.tensor(shift)
                is_learned = isinstance(bias, torch.nn.Parameter)
                setattr(owner, attribute, torch.nn.Parameter(value) if is_learned else value)
                layer.meta[SHIFTS] = layer.meta.get(SHIFTS, {}) | {part: shift}


def _bias_of(layer: Node) -> str:
    bias = layer.args[2] if layer.op == "call_function" and len(layer.args) > 2 else None
    return str(watched(bias).target) if bias and watched(bias).op == "get_attr" else ""


def _is_narrow(module: GraphModule, rounded: Node) -> bool:
    """A later pass may have given it more bits, or a scale that is found at run time."""
    observer = rounded.op == "call_module" and module.get_submodule(rounded.target)
    is_static = hasattr(observer, "min_val") or hasattr(observer, "scale")
    return is_static and levels_of(observer) <= NARROW


PASS = Pass(search=_search, on_calibrated=_correct)
