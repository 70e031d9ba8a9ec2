"""A pass that clips the input to a share of the largest value that calibration has."""

import torch

from toolchain.worker.graph.editing import add_op
from toolchain.worker.graph.nodes import repair_of
from toolchain.worker.passes.base import Pass


def largest_input(study, use):
    runs = study.runs(study.samples, with_extremes=False)
    return max(float(it[0].calls[0].inputs[0].abs().max()) for it in runs)


def clip_the_input(program, use):
    limit = use.found * use.options["input_share"]
    (given,) = program.module.graph.find_nodes(op="placeholder")
    clipped = add_op(next(iter(given.users)), torch.ops.aten.clamp.default, given, -limit, limit)
    given.replace_all_uses_with(clipped, lambda user: user is not clipped)
    return [repair_of("toy", clipped, f"the input is clipped to {limit:.3g}")]


PASS = Pass(search=largest_input, on_float=clip_the_input)
