"""A KV cache that the app holds, in the form that ExecuTorch's QNN runner gives it.

`tasks.base.Cache` says what each part does, and `core.app_cache` is the app's side.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

from toolchain.worker.backends.qnn.npu_layers import Replacements
from toolchain.worker.core.app_cache import MASKS, CacheForm, Slot


class Cache:
    def __init__(self, context: int) -> None:
        self.context, self.constants = context, dict[str, Any]()
        self.form: CacheForm | None = None
        self._replacements, self._trial, self._source = Replacements(), _Trial(), dict[str, Slot]()

    def adapt(self, model: torch.nn.Module) -> None:
        self._replacements.make(model, self.context)

    def unadapted(self) -> AbstractContextManager[None]:
        return self._replacements.undone()

    def trial_inputs(self) -> tuple[torch.Tensor, ...]:
        return ()

    def settle(self, rows: dict[str, int], *, has_a_window: bool = False) -> None:
        layers, context = self._trial.layers, self.context
        window = min(self._trial.window or context, context)
        has_a_window |= window < context
        steps = {}
        for method, most in rows.items():
            count = min(most, window)  # the runner's mask is wrong for more
            past = context - count
            steps[method] = {
                "tokens": Slot(torch.int32, (1, count)),
                **dict.fromkeys(
                    MASKS[: 1 + has_a_window], Slot(torch.float32, (1, 1, count, context))
                ),
                "positions": Slot(torch.int32, (1, count)),
                **_named("keys", [Slot(torch.float32, (1, h, w, past)) for h, w, _ in layers]),
                **_named("values", [Slot(torch.float32, (1, h, past, w)) for h, _, w in layers]),
                **self._source,
            }
        self.form = CacheForm(steps, window if has_a_window else None)
        self.constants = {"get_n_layers": len(layers)}
        self.constants |= {"get_sliding_window": window} if has_a_window else {}

    def source(
        self, keys: Sequence[torch.Tensor], values: Sequence[torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        """With three axes, by which an app tells them from the cache that grows."""
        source = _named("source_keys", [it[0].permute(1, 2, 0) for it in keys])
        source |= _named("source_values", [it[0].transpose(0, 1) for it in values])
        if not self.form:
            self._source = {name: Slot(it.dtype, (*it.shape,)) for name, it in source.items()}
        return source

    def step(self, tokens: torch.Tensor, *given: torch.Tensor) -> "Step | _Trial":
        if not self.form:
            return self._trial
        names = [*next(iter(self.form.steps.values()))][1:]
        return Step(dict(zip(names, given, strict=True)))


def _named(kind: str, each: Sequence[Any]) -> dict[str, Any]:
    return {f"{kind}_{layer}": it for layer, it in enumerate(each)}


class Step:
    def __init__(self, given: dict[str, torch.Tensor]) -> None:
        self._given, self.positions = given, given["positions"]
        self._keys, self._values = list[torch.Tensor](), list[torch.Tensor]()
        self._masks: dict[tuple[str, int], torch.Tensor] = {}

    def attend(
        self,
        layer: torch.nn.Module,
        tensors: Sequence[torch.Tensor],
        *,
        are_by_head: bool = False,
        scale: float | None = None,
        window: int | None = None,
        softcap: float | None = None,
        bias: None = None,
    ) -> torch.Tensor:
        query, key, value = (it if are_by_head else it.transpose(1, 2) for it in tensors)
        number, (_, heads, rows, width) = len(self._keys), query.shape
        self._keys.append(key.transpose(2, 3))
        self._values.append(value)
        keys = torch.cat([self._given[f"keys_{number}"], self._keys[-1]], 3)
        values = torch.cat([self._given[f"values_{number}"], value], 2)
        query = _scaled(query, (scale or width**-0.5) / (softcap or 1))
        # The heads that share a key become further rows, so the cache is not repeated.
        if (copies := heads // key.shape[1]) > 1:
            query = query.reshape(1, -1, copies * rows, width)
        scores = (query @ keys).tanh() * softcap if softcap else query @ keys
        mask = MASKS[bool(window) and MASKS[1] in self._given]
        mixed = (scores + self._mask(mask, copies if rows > 1 else 1)).softmax(-1) @ values
        return (mixed.reshape(1, heads, rows, -1) if copies > 1 else mixed).transpose(1, 2)

    def _mask(self, name: str, copies: int) -> torch.Tensor:
        if (name, copies) not in self._masks:
            mask = self._given[name]
            self._masks[name, copies] = mask.repeat(1, 1, copies, 1) if copies > 1 else mask
        return self._masks[name, copies]

    def attend_to_the_source(
        self, layer: int, query: torch.Tensor, *, scale: float | None = None
    ) -> torch.Tensor:
        keys, values = (self._given[f"source_{it}_{layer}"][None] for it in ("keys", "values"))
        query = _scaled(query.transpose(1, 2), scale or query.shape[-1] ** -0.5)
        return ((query @ keys).softmax(-1) @ values).transpose(1, 2)

    @property
    def new(self) -> dict[str, torch.Tensor]:
        return _named("keys", self._keys) | _named("values", self._values)


def _scaled(query: torch.Tensor, scale: float) -> torch.Tensor:
    return query if scale == 1 else query * scale


class _Trial:
    """A step of one token, which only notes what the layers need."""

    def __init__(self) -> None:
        self.positions, self.new = torch.zeros(1, 1, dtype=torch.int32), dict[str, torch.Tensor]()
        self.layers: list[tuple[int, int, int]] = []  # heads, and the widths of a key and a value
        self.window: int | None = None

    def attend(
        self,
        layer: torch.nn.Module,
        tensors: Sequence[torch.Tensor],
        *,
        are_by_head: bool = False,
        window: int | None = None,
        **_: Any,
    ) -> torch.Tensor:
        query, key, value = (it.transpose(1, 2) if are_by_head else it for it in tensors)
        self.layers.append((*key.shape[2:], value.shape[3]))
        self.window = window or self.window
        return torch.zeros(*query.shape[:3], value.shape[3])

    def attend_to_the_source(self, layer: int, query: torch.Tensor, **_: Any) -> torch.Tensor:
        return query
