"""Rounded weights shift each channel's mean, since inputs are not centred. Its bias shifts back."""

from collections import Counter

import torch
from torch.fx import GraphModule, Node

from toolchain.worker.core.calls import qualified
from toolchain.worker.graph.nodes import BIASED_OPS, op_name
from toolchain.worker.graph.observers import levels_of, watched
from toolchain.worker.graph.program import Program
from toolchain.worker.passes.accuracy.errors import NARROW, SHIFT, total_of
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.study import Study

_WORTH_A_TRIAL = 0.05  # as a share of what the gates allow
_WORTH_STORING = 0.005  # as a share of all weights' errors


def _search(study: Study, _: Use) -> dict[str, list[float]] | None:
    trials = study.trials
    if not trials.has_more_to_win:
        return None
    errors = trials.errors(study.plan)
    if (total := total_of(errors, "weights")) < _WORTH_A_TRIAL:
        return None
    found = {
        name: [float(f"{-it:.4g}") for it in errors["shifts"][name]]
        for name, error in errors["weights"].items()
        if error >= _WORTH_STORING * total
    }
    plan = trials.with_found(bias_correction=found)
    return found if trials.helps("bias correction", plan, "weights") else None


def _correct(program: Program, use: Use) -> None:
    module = program.module
    layers = [it for it in module.graph.nodes if op_name(it) in BIASED_OPS and _bias_of(it)]
    readers = Counter(map(_bias_of, layers))
    for layer in layers:
        shift = (use.found or {}).get(qualified(use.method, layer.name))
        if shift and readers[name := _bias_of(layer)] == 1 and _has_narrow_weights(module, layer):
            path, _, attribute = name.rpartition(".")
            bias = getattr(owner := module.get_submodule(path), attribute)
            corrected = bias.detach() + torch.tensor(shift)
            is_learned = isinstance(bias, torch.nn.Parameter)
            setattr(owner, attribute, torch.nn.Parameter(corrected) if is_learned else corrected)
            layer.meta[SHIFT] = shift


def _bias_of(layer: Node) -> str:
    bias = layer.args[2] if layer.op == "call_function" and len(layer.args) > 2 else None
    return str(watched(bias).target) if bias and watched(bias).op == "get_attr" else ""


def _has_narrow_weights(module: GraphModule, layer: Node) -> bool:
    """A later pass may have given it more bits."""
    weight = layer.args[1]
    return weight.op == "call_module" and levels_of(module.get_submodule(weight.target)) <= NARROW


PASS = Pass(search=_search, on_calibrated=_correct)
