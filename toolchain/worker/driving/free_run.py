"""Letting the driver run on a form of the model, with that form's own answers."""

from collections.abc import Sequence
from typing import Any

import torch

from toolchain.protocol.jobs import Script
from toolchain.worker.core.calls import Call
from toolchain.worker.core.errors import InputError
from toolchain.worker.core.trees import filled
from toolchain.worker.driving.app import Driving
from toolchain.worker.driving.runs import Scripted, judged_answers, outline_of
from toolchain.worker.driving.shapes import for_the_target, is_listed, misfit
from toolchain.worker.process.context import Context
from toolchain.worker.runners import Runner


class _Unanswerable(BaseException):
    """No method has the call's size, or the file is elsewhere. A driver must not swallow this."""


class Performer:
    def __init__(self, script: Script, context: Context) -> None:
        self._traced, self._driving, self._showing = script["traced"], None, None
        if driver := script["driver"]:
            signatures = self._traced["signatures"].items()
            names = {name: [it["name"] for it in each["inputs"]] for name, each in signatures}
            driver = {**driver, "constants": self._traced["constants"] | driver["constants"]}
            self._driving = Driving(driver, names, script["seed"], context)
            if code := driver.get("demonstration"):
                self._showing = Driving({**driver, "code": code}, names, script["seed"], context)
                self._shown = driver["demonstrations"]

    def perform(self, runner: Runner, sample: Scripted, *, shows: bool = True) -> dict[str, Any]:
        """`answers` to the judged calls, and the `result` that the metric sees, if there is one."""
        return self.from_answers(list(judged_answers(runner, sample.runs)), runner, sample, shows)

    def from_answers(
        self, answers: Sequence[Any], runner: Runner | None, sample: Scripted, shows: bool = False
    ) -> dict[str, Any]:
        """Without a runner, there is a result only if the driver makes the recorded calls."""
        performed = outline_of(sample.runs, self._traced) | {"answers": answers}
        if not all(is_listed(it, self._traced) for it in sample.as_driven):
            return performed
        if not self._driving:
            return performed | {"result": None}
        try:
            performed |= self._free_run(self._driving, runner, sample, answers)
        except _Unanswerable:
            return performed
        if self._showing and shows and sample.position < self._shown:
            shown = self._free_run(self._showing, runner, sample, answers)
            performed["shown"] = shown["result"]
        return performed

    def _free_run(
        self, driving: Driving, runner: Runner | None, sample: Scripted, known: Sequence[Any]
    ) -> dict[str, Any]:
        """`free_answers` go as far as the driver makes the module's calls, but for their floats."""
        traced, expected, made = self._traced, sample.runs[0].calls, 0
        has_strayed, free = False, list[Any]()

        def answer(call: Call) -> Any:
            nonlocal made, has_strayed
            signature = traced["signatures"][call.method]
            if why := misfit(call, signature):
                raise InputError(f"when the driver runs on the quantized model or the file, {why}.")
            if not is_listed(call, traced):
                raise _Unanswerable
            # The driver may pass a slice, and a file reads its inputs in plain order.
            call = for_the_target(
                Call(call.method, tuple(it.contiguous() for it in call.inputs)), traced
            )
            # While the driver makes the calls that it made on float, their answers are known.
            if not has_strayed and not (made < len(expected) and _are_equal(call, expected[made])):
                if runner is None:
                    raise _Unanswerable
                has_strayed = True
                runner.reset()
                for earlier in expected[:made]:
                    runner.answer(earlier)
            outputs = (
                runner.answer(call)
                if runner and has_strayed
                else [it.clone() for it in known[made]]
            )
            if len(free) == made < len(expected) and _are_alike(call, expected[made]):
                free.append([it.clone() for it in outputs] if has_strayed else known[made])
            made += 1
            names = signature["outputs"]
            named = dict(zip(names, outputs[len(outputs) - len(names) :], strict=True))
            return filled(signature["returns"], named.get)

        most_calls = 10 * len(expected) + 1000
        result = driving.result(answer, sample.loaded.inputs, sample.number, most_calls)
        kept_to_the_path = len(free) == made == len(expected)
        return {"result": result, "free_answers": free, "kept_to_the_path": kept_to_the_path}


def _are_alike(one: Call, other: Call) -> bool:
    return one.method == other.method and all(
        a.shape == b.shape and (a.is_floating_point() or torch.equal(a, b))
        for a, b in zip(one.inputs, other.inputs, strict=True)
    )


def _are_equal(one: Call, other: Call) -> bool:
    return one.method == other.method and all(map(torch.equal, one.inputs, other.inputs))
