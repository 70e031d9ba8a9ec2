"""Ranges by least error: a few outliers are cut off, so that all other values get finer steps."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from toolchain.protocol.jobs import Sample
from toolchain.worker.core.calls import qualified
from toolchain.worker.graph.joins import is_a_join, moves_values
from toolchain.worker.graph.magnitudes import plain_name
from toolchain.worker.graph.nodes import follows_inputs, tail_of
from toolchain.worker.graph.observers import has_range, levels_of, observer_calls, watched
from toolchain.worker.graph.program import Methods, Program
from toolchain.worker.graph.work import WEIGHTED_OPS
from toolchain.worker.passes.accuracy.errors import NARROW
from toolchain.worker.passes.accuracy.range_errors import (
    CUTS,
    SPANS,
    Range,
    RangeErrors,
    RangeProber,
)
from toolchain.worker.passes.accuracy.trials import Trials
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.ranges import has_rare_events, named_calls
from toolchain.worker.passes.saturation import range_that_counts
from toolchain.worker.passes.study import Study
from toolchain.worker.process.fan_out import fan_out

Ranges = dict[str, list[float]]

_CALLS = 8
_HEADROOM = 1.125  # for the peaks of samples that the search has not seen
# What a value's own error counts when it is cut off, against rounding by as much. Before an op that
# bends, the gradient does not show the harm: it is zero where a gate is shut.
_WHERE_STRAIGHT, _WHERE_BENT = 0.02, 2
_STRAIGHT = {
    *WEIGHTED_OPS, "matmul", "bmm", "add", "sub", "mul", "mean", "sum", "dropout", "pad",
    "avg_pool2d", "adaptive_avg_pool2d", "max_pool2d",
}  # fmt: skip
_STRAIGHT_ABOVE = {*_STRAIGHT, "relu", "leaky_relu", "hardswish", "silu", "gelu", "sigmoid"}


def _search(study: Study, use: Use) -> Ranges | None:
    trials = study.trials
    if use.quantization["observer"] or not trials.has_more_to_win:
        return None
    if has_rare_events(study):  # what leads to one is an outlier itself
        return None
    if not (found := trials.measure(["clipping", study.plan], partial(_least_errors, trials))):
        return None
    plan = trials.with_found(clipping=found)
    if trials.share > trials.hopeless_error:
        return found if trials.does_no_harm("clipping", plan) else None
    return found if trials.helps("clipping", plan, "tensors") else None


def _least_errors(trials: Trials) -> Ranges:
    """The held-out samples can only widen a range, since one sample's peak may matter."""
    study, samples = trials.study, trials.samples
    if not (sites := _sites(methods := trials.calibrated(study.plan).methods)):
        return {}
    numbers = {node: n for n, calls in enumerate(sites.values()) for node, _ in calls}
    ranges = [(min(float(it.min_val), 0), max(float(it.max_val), 0)) for it in sites]
    prober = RangeProber(methods, study.onednn, trials.weighed, numbers, ranges)

    def probe(some: Sequence[Sample]) -> Iterator[RangeErrors]:
        for sample, runs in zip(some, study.runs(some, with_extremes=False), strict=True):
            yield prober.errors(samples.some_calls(runs, _CALLS), sample["index"])

    fitted = every = [torch.zeros((), dtype=torch.float64)] * len(RangeErrors._fields)
    each = fan_out(probe, [*samples.not_held_out, *samples.tried_on], study.context)
    for count, errors in enumerate(each, 1):
        every = [old + it for old, it in zip(every, errors, strict=True)]
        fitted = every if count <= len(samples.not_held_out) else fitted
    found: Ranges = {}
    for n, (calls, whole) in enumerate(zip(sites.values(), ranges, strict=True)):
        bends = [any(_bends(node, is_above=it) for node, _ in calls) for it in (True, False)]
        lows, highs = zip(
            *(
                least_error_range(RangeErrors(*(it[n] for it in sums)), whole, bends)
                for sums in (fitted, every)
            ),
            strict=True,
        )
        if (best := [min(lows), max(highs)]) != [*whole]:
            found |= {name: best for _, name in calls}
    return found


def _sites(methods: Methods) -> dict[Any, list[tuple[Node, str]]]:
    """Not the answers, nor constants, nor the parts of a join, which have to share one range."""
    sites, barred = defaultdict[Any, list[tuple[Node, str]]](list), set()
    for method, program in methods.items():
        inner = follows_inputs(program.module) - tail_of(program.module)
        for node, observer in observer_calls(program.module):
            if has_range(observer) and levels_of(observer) <= NARROW:
                sites[observer].append((node, qualified(method, watched(node).name)))
                is_joined = any(map(is_a_join, (watched(node), *node.users)))
                if is_joined or node not in inner or observer.min_val == observer.max_val:
                    barred.add(observer)
    return {observer: calls for observer, calls in sites.items() if observer not in barred}


def _bends(node: Node, *, is_above: bool) -> bool:
    """Whether an op that reads the tensor is far from linear towards that end of its range."""
    straight = _STRAIGHT_ABOVE if is_above else _STRAIGHT
    return math.isfinite(range_that_counts(node)[is_above]) or any(
        _bends(it, is_above=is_above)
        if it.op == "call_module" or moves_values(it)
        else plain_name(it) not in straight
        for it in node.users
    )


def least_error_range(errors: RangeErrors, whole: Range, bends: Sequence[bool]) -> Range:
    """Of one tensor. Where no gradient reaches it, all its values count alike."""
    (low, high), unit = whole, max(whole[1], -whole[0])
    rounding, cutting, plain_cutting = errors.rounding, errors.cutting, errors.plain_cutting
    if not rounding[-1] > 0:
        rounding, bends = errors.plain_rounding, (True, True)
    per_value = rounding[-1] / errors.plain_rounding[-1].clamp(min=math.ulp(0))
    cuts, harms = [], []
    for side, end in enumerate((high / unit, -low / unit)):
        own = (_WHERE_BENT if bends[side] else _WHERE_STRAIGHT) * per_value * plain_cutting[side]
        within = end > CUTS
        cuts.append(torch.cat([CUTS[within], CUTS.new_tensor([end])]).flip(0))
        harms.append(torch.cat([(cutting[side] + own)[within], CUTS.new_zeros(1)]).flip(0))
    spans = cuts[0][:, None] + cuts[1]
    next_larger = torch.bucketize(spans, SPANS)
    total = (rounding / SPANS.square())[next_larger] * spans.square() + harms[0][:, None] + harms[1]
    row, column = divmod(int(total.argmin()), total.shape[1])
    reach = _HEADROOM * unit
    return max(low, -reach * float(cuts[1][column])), min(high, reach * float(cuts[0][row]))


def _clip(program: Program, use: Use) -> None:
    for name, observer in named_calls(use.method, program.module):
        if (ends := (use.found or {}).get(name)) and levels_of(observer) <= NARROW:
            observer.min_val, observer.max_val = (
                it.clamp(*ends) for it in (observer.min_val, observer.max_val)
            )


PASS = Pass(search=_search, on_calibrated=_clip)
