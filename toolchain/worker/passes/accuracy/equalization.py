"""Channels of very different sizes share one range, which leaves the small ones few steps.

So the layer before evens them out, and the layers after undo that in their weights. After a layer
norm, this is SmoothQuant. It can do harm too, so only the worst regions are changed.
"""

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
from toolchain.worker.passes.accuracy.errors import total_of
from toolchain.worker.passes.accuracy.regions import GATED, Region, columns_of, regions_of, rescale
from toolchain.worker.passes.accuracy.trials import Trials
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.ranges import Calibration, has_rare_events
from toolchain.worker.passes.study import Study
from toolchain.worker.process.fan_out import fan_out

Scales = dict[str, list[int]]  # in 255ths, which eight bits hold exactly
_WHOLE, _LEAST = 255, 4
_WORTH_A_CHANGE = 0.02  # of all errors, or of what the gates allow if that is less
_UNEVEN = 0.6  # the median scale, under which there is something to win
_MOST_REGIONS, _CALLS = 24, 8


def equalize(study: Study, name: str, *, is_gated: bool) -> Scales | None:
    trials = study.trials
    if has_rare_events(study) or not trials.has_more_to_win:
        return None
    if study.exported.methods().keys() != {FORWARD}:  # shared weights would be stored twice
        return None
    module = study.quantizing().repair(FORWARD).module
    if not (regions := [it for it in regions_of(module) if bool(it.gated) == is_gated]):
        return None
    errors = trials.errors(study.plan)
    names = [[it.name for it in (region.layer, *region.axes)] for region in regions]
    own = [sum(errors["tensors"].get(it, 0) for it in each) for each in names]
    least = _WORTH_A_CHANGE * min(total_of(errors), 2)
    ranked = sorted(zip(own, regions, strict=True), key=lambda it: -it[0])[:_MOST_REGIONS]
    if not (worst := [region for error, region in ranked if error > least]):
        return None
    if not (found := trials.measure([name, study.plan], partial(_scales, trials, module, worst))):
        return None
    changed = trials.with_found(**{name: found})
    ranges = trials.measure(["ranges", changed], lambda: Calibration(study, changed).ranges())
    if not trials.helps(name.replace("_", " "), trials.with_found(ranges=ranges, **{name: found})):
        return None
    next(it for it in study.plan["passes"] if it["name"] == "ranges")["found"] = ranges
    return found


class _Peaks(PinnedInterpreter):
    """Notes each channel's largest magnitude, without what an activation throws away."""

    def __init__(self, module: GraphModule, onednn: bool, regions: list[Region]) -> None:
        super().__init__(module, onednn)
        self._axes = {node: axis for it in regions for node, axis in it.axes.items()}
        self.peaks: dict[str, torch.Tensor] = {}

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        if node in self._axes:
            rows = result.movedim(self._axes[node], -1)
            rows = rows.reshape(-1, rows.shape[-1])
            is_cut = all(plain_name(it) in ("relu", *GATED) for it in node.users)
            peak = (rows if is_cut else rows.abs()).amax(0).clamp(min=0)
            self.peaks[node.name] = peak.maximum(self.peaks.get(node.name, peak))
        return result


def _scales(trials: Trials, module: GraphModule, regions: list[Region]) -> Scales:
    samples, graph = trials.samples, _Peaks(module, trials.study.onednn, regions)

    def look(some: Sequence[Sample]) -> Iterator[dict[str, list[float]]]:
        for sample in some:
            for call in samples.some_calls(sample, _CALLS):
                graph.outputs(call.inputs)
            yield {name: it.tolist() for name, it in graph.peaks.items()}

    peaks: dict[str, torch.Tensor] = {}
    for seen in fan_out(look, samples.fitted_to, trials.study.context):
        for name, peak in zip(seen, map(torch.tensor, seen.values()), strict=True):
            peaks[name] = peak.maximum(peaks.get(name, peak))
    found = {it.layer.name: _evening(module, it, peaks) for it in regions}
    return {name: it.tolist() for name, it in found.items() if it.median() < _UNEVEN * _WHOLE}


def _evening(module: GraphModule, region: Region, peaks: dict[str, torch.Tensor]) -> torch.Tensor:
    """A reader with one scale for many inputs takes only half of the difference."""
    reach = max((GATED[plain_name(it)][1] for it in region.gated), default=0.0)
    each = (peaks[it.name].clamp(min=reach if it is region.start else 0) for it in region.axes)
    sizes = torch.stack([_relative(it) for it in each]).amax(0)
    columns = (columns_of(module, it).abs().amax(-1) for it in region.readers)
    if dense := [_relative(it).amax(1).flatten() for it in columns if it.shape[-1] > 1]:
        sizes = (
            sizes / _relative(torch.stack(dense).amax(0)).clamp(min=sizes.clamp(min=1e-6))
        ).sqrt()
    return (_relative(sizes) * _WHOLE).round().clamp(min=_LEAST).int()


def _relative(sizes: torch.Tensor) -> torch.Tensor:
    return sizes / sizes.amax(-1, keepdim=True).clamp(min=1e-30)


def apply(program: Program, use: Use) -> None:
    if not use.found:
        return
    module = program.module
    for region in [it for it in regions_of(module) if it.layer.name in use.found]:
        rescale(module, region, torch.tensor(use.found[region.layer.name]) / _WHOLE)
    module.graph.eliminate_dead_code()
    module.recompile()


PASS = Pass(search=lambda study, _: equalize(study, "equalization", is_gated=False), on_float=apply)
