"""The runs of a sample: each is a list of calls, and starts from the model's initial state."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from toolchain.protocol.jobs import Sample, Script, Traced
from toolchain.protocol.signatures import (
    CALLS_WITHOUT_A_DRIVER,
    LATER,
    SAMPLES_WITH_EXTRA_RUNS,
    sized_name,
)
from toolchain.worker.core.calls import Call
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.core.trees import load_tree
from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.data.samples import Loaded, Samples
from toolchain.worker.driving.shapes import at_size, for_the_target, misfit
from toolchain.worker.runners import Runner


class Run(NamedTuple):
    calls: list[Call]
    tag: str = ""  # sets its outputs apart from those of the sample's own run
    lead: int = 0  # how many calls only lead up to those that are judged


def judged_answers(runner: Runner, runs: Sequence[Run]) -> Iterator[list[torch.Tensor]]:
    for run in runs:
        runner.reset()
        for position, call in enumerate(run.calls):
            answer = runner.answer(call)
            if position >= run.lead:
                yield answer


def up_to_first(method: str, calls: list[Call]) -> list[Call]:
    """Empty if the method is not called."""
    return calls[: next((n for n, it in enumerate(calls, 1) if it.method == method), 0)]


def for_a_target(runs: list[Run], traced: Traced | None) -> list[Run]:
    """With `sizes`, each size is run, where a dynamic method is run at its least and its most."""
    if not traced or not traced["sizes"]:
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


class Scripted(NamedTuple):
    loaded: Loaded
    as_driven: list[Call]  # before they were fitted to the target's sizes
    runs: list[Run]
    position: int


class Evaluation:
    """Gives every form of the model the same calls."""

    def __init__(
        self,
        drawn: Sequence[Sample],
        script: Script | None,
        row: Sequence[Sample],
        work: WorkFolder,
    ) -> None:
        self._script, self._work = script, work
        self._row = row  # for `in_a_row`, and empty where that is not needed
        self._positions = {sample["index"]: position for position, sample in enumerate(drawn)}

    def each(self, samples: Samples, share: Sequence[Sample]) -> Iterator[Scripted]:
        for sample, loaded in zip(share, samples.each(share), strict=True):
            traced, runs = self._script["traced"] if self._script else None, [Run([loaded.call])]
            if self._script and (file := self._script["recorded"].get(str(sample["index"]))):
                stored: Any = load_tree(self._work / file)
                runs = [Run([Call(*it) for it in calls], *rest) for calls, *rest in stored]
            elif traced and (why := misfit(loaded.call, traced["signatures"][loaded.call.method])):
                raise RecipeMismatch(f"{why}.")
            if sample in self._row[:SAMPLES_WITH_EXTRA_RUNS]:
                runs.append(in_a_row(samples, self._row, sample))
            position = self._positions.get(sample["index"], len(self._positions))
            yield Scripted(loaded, runs[0].calls, for_a_target(runs, traced), position)
