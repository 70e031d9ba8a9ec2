"""The runs of a sample: each is a list of calls, and starts from the model's initial state."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from toolchain.protocol.jobs import Sample, Script, Traced
from toolchain.protocol.signatures import (
    CALLS_WITHOUT_A_DRIVER,
    LATER,
    SAMPLES_WITH_EXTRA_RUNS,
    sized_name,
)
from toolchain.worker.core.calls import Call, Inputs, Run
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.core.trees import load_tree, save_tree
from toolchain.worker.data.samples import Loaded, Samples
from toolchain.worker.driving.shapes import at_size, for_the_target, misfit
from toolchain.worker.models.task import PLAINLY, mask_in
from toolchain.worker.process.context import Context
from toolchain.worker.runners import Runner


def judged_answers(runner: Runner, runs: Sequence[Run]) -> Iterator[list[torch.Tensor]]:
    for run in runs:
        runner.reset()
        for position, call in enumerate(run.calls):
            answer = runner.answer(call)
            if position >= run.lead:
                yield answer


def outline_of(runs: Sequence[Run], traced: Traced) -> dict[str, Any]:
    """All that is needed to read the answers to the judged calls."""
    calls = [(call, run.tag) for run in runs for call in run.calls[run.lead :]]
    read = traced.get("read", PLAINLY)
    outline: dict[str, Any] = {"judged": [[call.method, tag] for call, tag in calls]}
    if read["mask"] is not None:
        outline["masks"] = [mask_in(call.inputs, read) for call, _ in calls]
    return outline


def up_to_first(method: str, calls: list[Call]) -> list[Call]:
    """Empty if the method is not called."""
    return calls[: next((n for n, it in enumerate(calls, 1) if it.method == method), 0)]


def for_a_target(runs: list[Run], traced: Traced) -> list[Run]:
    """With `sizes`, each size is run, where a dynamic method is run at its least and its most."""
    if not traced["sizes"]:
        return runs
    (own, *others), sizes = runs, traced["sizes"]
    kept = [own, *(it for it in others if it.tag == LATER or it.calls[-1].method not in sizes)]
    fitted = [it._replace(calls=[for_the_target(c, traced) for c in it.calls]) for it in kept]
    called = {call.method for call in fitted[0].calls}
    for method, listed in sizes.items():
        if lead := up_to_first(method, own.calls):
            before, signature = fitted[0].calls[: len(lead) - 1], traced["signatures"][method]
            fitted += [
                Run([*before, at_size(lead[-1], signature, size)], lead=len(before))
                for size in listed
                if sized_name(method, size) not in called
            ]
    return fitted


def in_a_row(samples: Samples, drawn: Sequence[Sample], first: Sample) -> Run:
    """Without a driver, a sample's one call would never show what the state does."""
    start = drawn.index(first)
    following = (drawn[(start + n) % len(drawn)] for n in range(CALLS_WITHOUT_A_DRIVER))
    # Loaded from the back, so that a failure is then reported for the first.
    calls = [samples.load(sample["index"]).call for sample in [*following][::-1]]
    return Run(calls[::-1], LATER, lead=1)


def save_runs(runs: Sequence[Run], file: Path) -> None:
    save_tree([[[list(it) for it in run.calls], *run[1:]] for run in runs], file)


def load_runs(file: Path) -> list[Run]:
    return [Run([Call(*it) for it in calls], *rest) for calls, *rest in load_tree(file)]


class Scripted(NamedTuple):
    number: int  # the sample's index in the dataset
    loaded: Loaded
    as_driven: list[Call]  # before they were fitted to the target's sizes
    runs: list[Run]
    position: int


class Evaluation:
    """Gives every form of the model the same calls."""

    def __init__(self, script: Script, drawn: Sequence[Sample], context: Context) -> None:
        self._script, self._context = script, context
        self._positions = {sample["index"]: position for position, sample in enumerate(drawn)}

    def each(
        self, share: Sequence[Sample], record: Callable[[Inputs, int], list[Call]] | None = None
    ) -> Iterator[Scripted]:
        """`record` finds the calls that a driver makes, where no stage has kept them yet."""
        script, traced, row = self._script, self._script["traced"], self._script["in_a_row"]
        samples = Samples(script["data"], script["seed"], self._context)
        for sample, loaded in zip(share, samples.each(share), strict=True):
            runs, index = [Run([loaded.call])], sample["index"]
            if file := script["recorded"].get(str(index)):
                runs = load_runs(self._context.work / file)
            elif record:
                runs = [Run(record(loaded.inputs, index))]
            elif why := misfit(loaded.call, traced["signatures"][loaded.call.method]):
                raise RecipeMismatch(f"{why}.")
            if sample in row[:SAMPLES_WITH_EXTRA_RUNS]:
                runs.append(in_a_row(samples, row, sample))
            position = self._positions.get(index, len(self._positions))
            yield Scripted(index, loaded, runs[0].calls, for_a_target(runs, traced), position)
