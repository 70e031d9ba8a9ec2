"""Channels of very different sizes share one range, which leaves the small ones few steps.

So the layer before evens them out, and the layers after undo that in their weights. After a layer
norm, this is SmoothQuant. It can do harm too, so only the worst regions are changed.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node

from toolchain.protocol.jobs import Sample
from toolchain.protocol.signatures import FORWARD
from toolchain.worker.graph.kernels import PinnedInterpreter
from toolchain.worker.graph.magnitudes import plain_name
from toolchain.worker.graph.program import Program
from toolchain.worker.passes.accuracy.errors import Errors, total_of
from toolchain.worker.passes.accuracy.evening import WHOLE, Evening
from toolchain.worker.passes.accuracy.regions import GATED, Region, regions_of, rescale
from toolchain.worker.passes.accuracy.trials import Trials
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.ranges import Calibration, has_rare_events
from toolchain.worker.passes.study import Study
from toolchain.worker.process.fan_out import fan_out

Scales = dict[str, list[int]]
# Of all errors, or of twice what the gates allow if that is less. QNN runs a SiLU as a gate and a
# product anyway, but a hardswish as one op.
_WORTH_A_CHANGE, _WORTH_SPLITTING_AN_OP = 0.001, 0.01
_LEFT_BY_A_GATE, _LEFT_BY_16_BITS = 0.5, 0.05  # at most, of what the gates allow
_MOST_REGIONS, _CALLS = 48, 8
_SAMPLES_FOR_A_CHANNELS_PEAK = 32  # of a hardsigmoid, which would cut off a higher one
_REACHES = {"relu": 0.0} | {name: reach for name, (_, reach) in GATED.items()}  # below zero


def equalize(study: Study, name: str, *, is_gated: bool) -> Scales | None:
    if has_rare_events(study) or not (trials := study.trials).has_more_to_win:
        return None
    if study.exported.methods().keys() != {FORWARD}:  # shared weights would be stored twice
        return None
    module = study.quantizing().repair(FORWARD).module
    regions = [it for it in regions_of(module) if bool(it.gated) == is_gated]
    if len(study.samples) // 2 < _SAMPLES_FOR_A_CHANNELS_PEAK:
        regions = [it for it in regions if not it.hard_sigmoid]
    if not regions:
        return None
    errors = trials.errors(study.plan)
    names = [[it.name for it in (region.layer, *region.axes)] for region in regions]
    own = [sum(errors["tensors"].get(it, 0) for it in each) for each in names]
    ranked = sorted(zip(own, regions, strict=True), key=lambda it: -it[0])[:_MOST_REGIONS]
    if not (worst := [region for error, region in ranked if error > _least_gain(region, errors)]):
        return None
    find = partial(_scales, trials, module, worst, errors)
    if not (found := trials.measure([name, study.plan], find)):
        return None
    changed = trials.with_found(**{name: found})
    ranges = trials.measure(["ranges", changed], lambda: Calibration(study, changed).ranges())
    if not trials.helps(name.replace("_", " "), trials.with_found(ranges=ranges, **{name: found})):
        return None
    next(it for it in study.plan["passes"] if it["name"] == "ranges")["found"] = ranges
    return found


class _Peaks(PinnedInterpreter):
    """Notes each channel's peaks on both sides, without what an activation throws away."""

    def __init__(self, module: GraphModule, onednn: bool, regions: list[Region]) -> None:
        super().__init__(module, onednn)
        self._axes = {node: axis for it in regions for node, axis in it.axes.items()}
        self.peaks: dict[str, torch.Tensor] = {}

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        if node in self._axes:
            rows = result.movedim(self._axes[node], -1)
            rows = rows.reshape(-1, rows.shape[-1])
            lowest = max(_REACHES.get(plain_name(it), math.inf) for it in node.users)
            peak = torch.stack([rows.amax(0), -rows.amin(0).clamp(min=-lowest)]).clamp(min=0)
            self.peaks[node.name] = peak.maximum(self.peaks.get(node.name, peak))
        return result


def _scales(trials: Trials, module: GraphModule, regions: list[Region], errors: Errors) -> Scales:
    samples, graph = trials.samples, _Peaks(module, trials.study.onednn, regions)

    def look(some: Sequence[Sample]) -> Iterator[dict[str, torch.Tensor]]:
        for runs in trials.study.runs(some, with_extremes=False):
            for call in samples.some_calls(runs, _CALLS):
                graph.outputs(call.inputs)
            yield graph.peaks

    peaks: dict[str, torch.Tensor] = {}
    for seen in fan_out(look, samples.not_held_out, trials.study.context):
        for name, peak in seen.items():
            peaks[name] = peak.maximum(peaks.get(name, peak))
    found, changed = Scales(), set[Node]()
    for it in regions:
        if changed.isdisjoint(it.axes):  # two factors of a product would each even it out
            evening = Evening(module, it, peaks, errors)
            if scales := evening.best(_least_gain(it, errors), _most_left(it, errors)):
                found[it.layer.name] = scales
                changed.update(it.axes)
    return found


def _least_gain(region: Region, errors: Errors) -> float:
    splits = "hardswish" in map(plain_name, region.gated)
    return (_WORTH_SPLITTING_AN_OP if splits else _WORTH_A_CHANGE) * min(total_of(errors), 2)


def _most_left(region: Region, errors: Errors) -> float:
    """A gate's added ops are wasted on tensors that need more bits even so, if those are enough."""
    at_16_bits = sum(errors["sums"].get(it.name, 0) for it in region.readers)
    return _LEFT_BY_A_GATE if region.gated and at_16_bits < _LEFT_BY_16_BITS else math.inf


def apply(program: Program, use: Use) -> None:
    if not use.found:
        return
    module = program.module
    for region in [it for it in regions_of(module) if it.layer.name in use.found]:
        rescale(module, region, torch.tensor(use.found[region.layer.name]) / WHOLE)
    module.graph.eliminate_dead_code()
    module.recompile()


PASS = Pass(search=lambda study, _: equalize(study, "equalization", is_gated=False), on_float=apply)
