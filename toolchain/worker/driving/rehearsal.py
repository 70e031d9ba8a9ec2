"""Driving the user's own module, to learn which calls a sample leads to."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from toolchain.protocol.jobs import Driver
from toolchain.protocol.signatures import LEAST, MOST, Input, Signature, varying_axes
from toolchain.worker.core.calls import Call, Inputs, Run, dtype_of, plain
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.core.trees import filled
from toolchain.worker.driving.app import Driving
from toolchain.worker.driving.runs import up_to_first
from toolchain.worker.driving.shapes import misfit, resized
from toolchain.worker.models.building import Bounds, Built
from toolchain.worker.process.context import Context
from toolchain.worker.runners.eager import EagerRunner

Sizer = Callable[[int, int, int], int]
EXTREMES: dict[str, Sizer] = {LEAST: lambda _, least, __: least, MOST: lambda _, __, most: most}
CALLS_NOTHING = "the driver calls no method; call them as in `model.step(...)`."


class Rehearsal:
    """It fills in `signatures` for each method that it meets for the first time."""

    def __init__(
        self,
        built: Built,
        driver: Driver | None,
        signatures: dict[str, Signature],
        seed: int,
        context: Context,
    ) -> None:
        self.runner, self.signatures, self._built = EagerRunner(built), signatures, built
        self._has_a_driver = bool(driver)
        names = {method: built.input_names(method) for method in built.methods}
        if driver:
            driver = {**driver, "constants": built.task.constants | driver["constants"]}
        self._driving = Driving(driver, names, seed, context)
        self.answers: list[list[torch.Tensor]] = []  # to a driver's calls on the last sample
        self.failures: dict[tuple[str, str], Exception | None] = {}  # None once one has worked

    def calls_of(self, inputs: Inputs, index: int) -> list[Call]:
        calls: list[Call] = []
        self.answers = []
        copies: dict[int, torch.Tensor] = {}
        stale: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()

        def kept(tensor: torch.Tensor) -> torch.Tensor:
            """One copy, however many steps are given the tensor."""
            known = copies.get(id(tensor))
            if known is None or known.dtype != tensor.dtype or not torch.equal(known, tensor):
                known = copies[id(tensor)] = plain(tensor)
            return known

        def answer(call: Call) -> Any:
            calls.append(own := Call(call.method, tuple(map(kept, call.inputs))))
            is_known = call.method in self.signatures
            signature = self.signatures[call.method] if is_known else self._takes(own)
            if why := misfit(own, signature):
                raise RecipeMismatch(f"{why}.")
            if is_known and not self._has_a_driver:
                return None
            if any(id(tensor) in stale for tensor in call.inputs):
                raise RecipeMismatch(_CHANGES_ITS_INPUT.format(method=call.method))
            outputs, nesting, changed = self.runner.examine(own)
            self.answers.append([*map(plain, outputs.values())])
            stale.update({id(call.inputs[n]): call.inputs[n] for n in changed})
            if not is_known:
                signature["outputs"], signature["returns"] = list(outputs), nesting
                self.signatures[call.method] = signature
            return filled(nesting, outputs.get)

        self.runner.reset()
        self._driving.result(answer, inputs, index)
        return calls

    def _takes(self, call: Call) -> Signature:
        method, stated = call.method, self._built.stated_bounds or []
        names, dynamic = (
            self._built.input_names(method, len(call.inputs)),
            self._built.methods[method]["dynamic"],
        )
        key = f"`model.methods.{method}.dynamic`"
        if stray := [name for name in dynamic if name not in names]:
            raise RecipeMismatch(f"{key} names {stray[0]}; the inputs are: {', '.join(names)}")
        inputs = [Input(name=name, dtype="", shape=[]) for name in names]
        for position, (each, tensor) in enumerate(zip(inputs, call.inputs, strict=False)):
            bounds: Bounds = dict(stated[position]) if position < len(stated) else {}
            for written, span in dynamic.get(each["name"], {}).items():
                if not -tensor.dim() <= (axis := int(written)) < tensor.dim():
                    shape = list(tensor.shape)
                    raise RecipeMismatch(f"{key}: {each['name']} is {shape}, with no axis {axis}")
                bounds[axis % tensor.dim()] = [*span]
            each["dtype"] = dtype_of(tensor)
            for axis, size in enumerate(tensor.shape):
                least, most = bounds.get(axis, (size, size))
                if least is None or most is None:
                    raise RecipeMismatch(
                        f"the .pt2 sets no upper bound on axis {axis} of {each['name']}, and a "
                        f"file needs one. State `{each['name']}: {{{axis}: [least, most]}}` under "
                        f"{key}, with two equal numbers for a fixed size."
                    )
                each["shape"].append([least, most])
        return Signature(inputs=inputs, outputs=[], returns=None)

    def at_other_sizes(self, calls: list[Call], sizers: dict[str, Sizer]) -> Iterator[Run]:
        """The first call of each dynamic method, resized, wherever the model itself takes that."""
        for method, signature in self.signatures.items():
            lead = up_to_first(method, calls) if any(varying_axes(signature)) else []
            for tag, sizer in sizers.items() if lead else ():
                run = Run([*lead[:-1], resized(lead[-1], signature, sizer)], tag, len(lead) - 1)
                if failure := self.failure_of(run):
                    self.failures.setdefault((method, tag), failure)
                else:
                    self.failures[method, tag] = None
                    yield run

    def failure_of(self, run: Run) -> Exception | None:
        self.runner.reset()
        try:
            for call in run.calls:
                outputs = self.runner.answer(call)
        except Exception as error:  # one sample's values may not make sense at this size
            return error
        return ValueError("it gives NaN") if any(it.isnan().any() for it in outputs) else None


_CHANGES_ITS_INPUT = (
    "the driver gives {method} a tensor that an earlier call changed in place, and a file leaves "
    "the app's tensors as they are. Return the new value, or keep it in a buffer."
)
