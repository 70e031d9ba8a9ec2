"""What the tasks that write tokens share."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from types import SimpleNamespace
from typing import Any, Protocol

import torch

from toolchain.worker.core.app_cache import CacheForm
from toolchain.worker.core.calls import Call
from toolchain.worker.core.errors import CannotExport
from toolchain.worker.measure.closeness import sqnr_db
from toolchain.worker.models.task import Task

_FAITHFUL_DB = 60.0


class Step(Protocol):
    """One call's use of the cache. Tensors are [1, tokens, heads, width]."""

    positions: torch.Tensor
    new: dict[str, torch.Tensor]
    """What the method has to return beside the scores."""

    def attend(
        self, layer: torch.nn.Module, tensors: Sequence[torch.Tensor], **options: Any
    ) -> torch.Tensor:
        """Takes the new tokens' query, keys and values. With `are_by_head`, heads come first."""

    def attend_to_the_source(self, layer: int, query: torch.Tensor, **options: Any) -> torch.Tensor:
        """To what the encoder has read."""


class Cache(Protocol):
    """What a backend's `kv_cache` module defines. It is made with the size of the context."""

    form: CacheForm | None
    """Where the app holds it."""
    constants: dict[str, Any]

    def adapt(self, model: torch.nn.Module) -> None:
        """Replaces layers of transformers' that the backend cannot take by equal ones."""

    def unadapted(self) -> AbstractContextManager[None]: ...

    def trial_inputs(self) -> tuple[torch.Tensor, ...]:
        """For a first step of one token, from which the cache learns its shapes."""

    def settle(self, rows: dict[str, int], *, has_a_window: bool = False) -> None:
        """Follows that step. Takes the tokens in one call of each method, where they are fixed."""

    def source(
        self, keys: Sequence[torch.Tensor], values: Sequence[torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        """What an encoder returns, from each layer's keys and values."""

    def step(self, tokens: torch.Tensor, *given: torch.Tensor) -> Step:
        """Takes all of a method's inputs."""


class TokenTask(Task):
    @property
    def constants(self) -> dict[str, Any]:
        return dict(self.model.constants | self.model.cache.constants)

    @property
    def cache_form(self) -> CacheForm | None:
        form: CacheForm | None = self.model.cache.form
        return form

    def check(self) -> None:
        """That a KV cache changes none of the answers of transformers' own model."""
        wanted, got = self.model.without_and_with_a_cache(self._as_a_driver_sees_it())
        if not sqnr_db(wanted, got) >= _FAITHFUL_DB:
            why = "with a KV cache it gives other answers than without"
            raise unsupported(self.model.hub.config.model_type, why)

    def _as_a_driver_sees_it(self) -> Any:
        cache = (form := self.cache_form) and form.empty()

        def answer(method: str, *given: torch.Tensor, **named: torch.Tensor) -> Any:
            call = Call(method, (*given, *named.values()))
            outputs = getattr(self.model, method)(*(cache.whole(call) if cache else call).inputs)
            if not cache:
                return outputs
            return dict(zip(outputs, cache.keep(call, [*outputs.values()]), strict=False))

        methods = (*(form.steps if form else ()), "encode", "decode", "forward")
        constants = {name: partial(lambda it: it, it) for name, it in self.constants.items()}
        return SimpleNamespace(**{it: partial(answer, it) for it in methods}, **constants)


def unsupported(architecture: str, why: str) -> CannotExport:
    return CannotExport(
        f"the architecture {architecture} is not supported for this task: {why}. Write its methods "
        "yourself, with a `model.factory` and a `model.driver`."
    )


def written_greedily(model: Any, encoded: Mapping[str, torch.Tensor]) -> list[int]:
    """Always takes the likeliest token, as transformers does with one beam."""
    tokens = model.get_prompt_ids()[:]
    prompt, constants = len(tokens), vars(model)
    never, not_first = (
        constants.get(name, list)() for name in ("get_suppressed_ids", "get_suppressed_first_ids")
    )
    for position in range(model.get_max_context_len()):
        token = torch.tensor([[tokens[position]]])
        scores = model.decode(token, torch.tensor([position]), **encoded)["logits"].flatten()
        if position >= prompt - 1:
            barred = [*never, *(not_first if position == prompt - 1 else [])]
            scores[[it for it in barred if it < len(scores)]] = -torch.inf
            if (best := int(scores.argmax())) in model.get_eos_ids():
                break
            tokens.append(best)
    return tokens[prompt:]
