"""Ranges by least error: a few outliers are cut off, so that all other values get finer steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from toolchain.protocol.jobs import Sample
from toolchain.worker.core.calls import qualified
from toolchain.worker.graph.joins import is_a_join
from toolchain.worker.graph.nodes import follows_inputs, tail_of
from toolchain.worker.graph.observers import has_range, levels_of, observer_calls, watched
from toolchain.worker.graph.program import Methods, Program
from toolchain.worker.passes.accuracy.errors import NARROW
from toolchain.worker.passes.accuracy.trials import Trials
from toolchain.worker.passes.base import Pass, Use
from toolchain.worker.passes.ranges import has_rare_events, named_calls
from toolchain.worker.passes.study import Study
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.runners.graph import MethodsRunner

Ranges = dict[str, list[float]]

_BINS, _CALLS = 512, 32
_SHARES = torch.arange(20, 2, -1, dtype=torch.float64) / 20  # of each end, that are tried
_HARMED = 1.3  # times the error that a tensor had
_HARM_OF_CLIPPING = 2  # against rounding by as much, whose errors cancel


def _search(study: Study, use: Use) -> Ranges | None:
    trials = study.trials
    if use.quantization["observer"] or not trials.has_more_to_win:
        return None
    if has_rare_events(study):  # what leads to one is an outlier itself
        return None
    found = trials.measure(["clipping", study.plan], partial(_least_errors, trials))
    if found and trials.share > trials.hopeless_error:
        found = _without_the_harmful(found, trials)
        helps = found and trials.does_no_harm("clipping", trials.with_found(clipping=found))
    else:
        helps = found and trials.helps("clipping", trials.with_found(clipping=found), "tensors")
    return found if helps else None


def _without_the_harmful(found: Ranges, trials: Trials) -> Ranges:
    """Each is judged by itself, since one tensor's peaks may outweigh what all others gain."""
    plans = (trials.study.plan, trials.with_found(clipping=found))
    before, after = (trials.held_out_errors(it)["tensors"] for it in plans)
    harmed = {name for name, it in after.items() if it > _HARMED * before.get(name, 0)}
    barred = {tuple(ends) for name, ends in found.items() if name in harmed}  # a shared range too
    return {name: ends for name, ends in found.items() if tuple(ends) not in barred}


def _least_errors(trials: Trials) -> Ranges:
    study, samples = trials.study, trials.samples
    methods = trials.calibrated(study.plan).methods
    sites = _sites(methods)
    numbers = {node: n for n, calls in enumerate(sites.values()) for node, _ in calls}
    ends = [(min(float(it.min_val), 0), max(float(it.max_val), 0)) for it in sites]

    def count(some: Sequence[Sample]) -> Iterator[list[list[float]]]:
        def note(node: Node, values: torch.Tensor) -> None:
            if (number := numbers.get(node)) is not None:
                counts[number] += _histogram(values, *ends[number])

        runner = MethodsRunner(methods, study.onednn, note)
        for runs in study.runs(some, with_extremes=False):
            counts = torch.zeros(len(ends), _BINS)
            for call in runs[0].calls[:_CALLS]:
                runner.answer(call)
            runner.reset()
            yield counts.tolist()

    each = fan_out(count, samples.not_held_out, study.context) if sites else ()
    total = sum(
        (torch.tensor(it, dtype=torch.float64) for it in each), torch.zeros(len(ends), _BINS)
    )
    return {
        name: best
        for calls, counts, (low, high) in zip(sites.values(), total, ends, strict=True)
        if (best := least_error_range(counts, low, high)) != [low, high]
        for _, name in calls
    }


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


def _histogram(values: torch.Tensor, low: float, high: float) -> torch.Tensor:
    """Zero is exact in any range, so it is left out."""
    values = values.permute(values.dim_order()).clamp(low, high)
    counts = torch.histc(values, _BINS, low, high)
    zeros = values.numel() - int(torch.count_nonzero(values))
    return counts - zeros * torch.histc(torch.zeros(1), _BINS, low, high)


def least_error_range(counts: torch.Tensor, low: float, high: float) -> list[float]:
    middles = low + (torch.arange(len(counts), dtype=torch.float64) + 0.5) * (high - low) / len(
        counts
    )
    lows, highs = low * _SHARES[:, None], high * _SHARES[:, None]
    below = (counts * (lows - middles).clamp(min=0).square()).sum(1)
    above = (counts * (middles - highs).clamp(min=0).square()).sum(1)
    rounding = counts.sum() * ((highs.T - lows) / (NARROW - 1)).square() / 12
    errors = _HARM_OF_CLIPPING * (below[:, None] + above) + rounding
    row, column = divmod(int(errors.argmin()), len(_SHARES))
    return [float(lows[row]), float(highs[column])]


def _clip(program: Program, use: Use) -> None:
    for name, observer in named_calls(use.method, program.module):
        if (ends := (use.found or {}).get(name)) and levels_of(observer) <= NARROW:
            observer.min_val, observer.max_val = (
                it.clamp(*ends) for it in (observer.min_val, observer.max_val)
            )


PASS = Pass(search=_search, on_calibrated=_clip)
