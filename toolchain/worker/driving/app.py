"""Running the user's driver on any form of the model, of which it sees only the methods."""

import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import torch

from toolchain.protocol.jobs import Driver
from toolchain.protocol.signatures import FORWARD
from toolchain.worker.core.calls import Call, Inputs, plain
from toolchain.worker.core.determinism import seed_everything
from toolchain.worker.core.errors import RecipeMismatch, Refused
from toolchain.worker.core.user_code import find
from toolchain.worker.process.context import Context

Answer = Callable[[Call], Any]
"""Gives what the method returns, nested as the module nests it."""


class Driving:
    def __init__(
        self, driver: Driver | None, names: Mapping[str, list[str]], seed: int, context: Context
    ) -> None:
        """`names` has the inputs of each method."""
        self._driver, self._names, self._seed = driver, names, seed
        self._drive = find(driver["code"], context.work) if driver else None
        self._patience = context.limits["stall_timeout"] if driver else 0

    def result(self, answer: Answer, inputs: Inputs, index: int, most_calls: int = 0) -> Any:
        """What the driver returns for one sample."""
        if not (self._drive and self._driver):
            return answer(Call(FORWARD, inputs))
        most, count = most_calls or self._driver["most_calls"], 0

        def call(method: str, *given: Any, **named: Any) -> Any:
            nonlocal count
            if (count := count + 1) > most:
                raise Refused(_endless(most, is_the_recipes_limit=not most_calls))
            signal.setitimer(signal.ITIMER_REAL, 0)
            # The driver draws the same random numbers, whatever a form of the model draws.
            with torch.random.fork_rng([]):
                returned = answer(Call(method, self._ordered(method, given, named)))
            signal.setitimer(signal.ITIMER_REAL, self._patience)
            return returned

        methods: dict[str, Callable[..., Any]] = {it: partial(call, it) for it in self._names}
        for name, value in self._driver["constants"].items():
            methods[name] = partial(lambda it: it, value)
        seed_everything(self._seed, f"driver {index}")
        with torch.no_grad(), _bounded(self._patience):
            return self._drive(_Model(methods), *map(plain, inputs))

    def _ordered(self, method: str, given: tuple[Any, ...], named: dict[str, Any]) -> Inputs:
        rest = self._names[method][len(given) :][: len(named)]
        if set(rest) != named.keys():
            raise RecipeMismatch(
                f"the driver passes {', '.join(named)} to {method}, whose inputs are "
                f"({', '.join(self._names[method])}). Correct the call, or `inputs` in the recipe."
            )
        values = (*given, *(named[name] for name in rest))
        if stray := [type(it).__name__ for it in values if not isinstance(it, torch.Tensor)]:
            raise RecipeMismatch(
                f"the driver passes a {stray[0]} to {method}, and a .pte takes only tensors. Pass "
                "each tensor by itself, and a number as in `torch.tensor([3])`."
            )
        return values


class _Model:
    def __init__(self, methods: dict[str, Callable[..., Any]]) -> None:
        vars(self).update(methods)

    def __call__(self, *given: Any, **named: Any) -> Any:
        return self.forward(*given, **named)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise RecipeMismatch(
            f"the driver uses `model.{name}`, which an app cannot reach: the file holds only "
            f"{', '.join(vars(self))}. Add it to `model.methods` or `model.constants`, or keep it "
            "in the driver."
        )

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise RecipeMismatch(
            f"the driver sets `model.{name}`, which an app cannot do. Pass the value as an input."
        )


def _endless(most: int, is_the_recipes_limit: bool) -> str:
    advice = "Bound its loop, as the app must"
    if is_the_recipes_limit:
        return f"the driver has not ended after {most:,} calls. {advice}, or raise `limits.calls`."
    return f"the driver ends on the float model, but not after {most:,} calls here. {advice}."


@contextmanager
def _bounded(seconds: float) -> Iterator[None]:
    """A loop that calls nothing keeps the CPU busy, so the watchdog would wait for the stage."""

    def give_up(*_: object) -> NoReturn:
        raise Refused(
            f"the driver has not ended, and has called no method for {seconds:g} s "
            "(`limits.stall_timeout`). Bound its loop."
        )

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
