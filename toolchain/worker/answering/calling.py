"""Calls a built file as an app would, knowing only what interface.json says of it."""

from typing import Any

import torch

from toolchain.protocol.jobs import AnswerJob
from toolchain.worker.core.calls import Call, Inputs, dtype_of, plain, signature
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.core.trees import Fields
from toolchain.worker.driving.app import Driving
from toolchain.worker.process.context import Context
from toolchain.worker.runners import Runner
from toolchain.worker.runners.host import HostRunner
from toolchain.worker.runners.with_a_cache import WithACache


class Calling:
    def __init__(self, job: AnswerJob, runner: HostRunner, context: Context) -> None:
        self._methods, self._is_fresh = job["methods"], True
        self._runner: Runner = runner
        if job["app_holds_the_cache"]:
            self._runner = WithACache(runner, runner.empty_cache())
        names = {
            name: [it["name"] for it in each["inputs"]] for name, each in self._methods.items()
        }
        # A target's `sizes` make `step_16` of `step`.
        names |= {
            name.rpartition("_")[0]: it
            for name, it in names.items()
            if name.rpartition("_")[2].isdecimal()
        }
        driver = job["driver"] and {**job["driver"], "constants": job["constants"]}
        self._driving = Driving(driver, names, 0, context)

    def result(self, inputs: Inputs) -> Any:
        if not self._is_fresh and any(it["state"] for it in self._methods.values()):
            self._runner.reset()
        return self.go_on(inputs)

    def go_on(self, inputs: Inputs) -> Any:
        """With the state that the last call has left."""
        self._is_fresh = False
        return self._driving.result(self._answer, inputs, 0)

    def _answer(self, call: Call) -> Any:
        if isinstance(self._runner, WithACache):  # only our own drivers call such a file
            return Fields(zip(["logits"], self._runner.answer(call), strict=False))
        named = [it for it in self._methods if call.method in (it, it.rpartition("_")[0])]
        if not (method := next((it for it in named if self._takes(it, call.inputs)), None)):
            taken = " or ".join(
                ", ".join(f"{it['dtype']}{it['shape']}" for it in self._methods[name]["inputs"])
                for name in named
            )
            raise RecipeMismatch(
                f"{call.method} takes {taken}, and this gives {signature(call.inputs)}."
            )
        values = self._runner.answer(Call(method, tuple(map(plain, call.inputs))))
        listed = zip((it["name"] for it in self._methods[method]["outputs"]), values, strict=False)
        outputs = {name: it for name, it in listed if not name.startswith("changed_input_")}
        if list(outputs) == ["0"]:
            return outputs["0"]
        is_a_tuple = list(outputs) == [str(it) for it in range(len(outputs))]
        return tuple(outputs.values()) if is_a_tuple else Fields(outputs)

    def _takes(self, method: str, inputs: Inputs) -> bool:
        wanted = self._methods[method]["inputs"]
        return len(wanted) == len(inputs) and all(map(_fits, inputs, wanted))


def _fits(tensor: torch.Tensor, wanted: dict[str, Any]) -> bool:
    varying = wanted.get("dynamic", {})
    bounds = [varying.get(str(axis), [it, it]) for axis, it in enumerate(wanted["shape"])]
    is_alike = dtype_of(tensor) == wanted["dtype"] and tensor.dim() == len(bounds)
    return is_alike and all(
        least <= it <= most for it, (least, most) in zip(tensor.shape, bounds, strict=True)
    )
