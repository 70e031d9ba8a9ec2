"""What a task's model may add to a plain module."""

from typing import Any

import torch

from toolchain.worker.core.calls import Inputs
from toolchain.worker.core.errors import CannotExport
from toolchain.worker.measure.closeness import sqnr_db
from toolchain.worker.metrics.scores import Score

_FAITHFUL_DB = 60.0


class TokenTask(torch.nn.Module):
    """A model that writes tokens, around a KV cache.

    No call reads a part of the cache that the same sequence has not written. So the cache needs
    neither an initial value nor a reset, and stays a buffer that is written in place.
    """

    token_outputs: tuple[str, ...]  # those that score the next token
    constants: dict[str, Any]

    def check(self) -> None:
        """Raises unless it computes what transformers' own model does."""
        raise NotImplementedError

    def score(self, result: Any, label: Any, floats: Any) -> Score:
        """Takes the driver's result on one form of the model, and on the float model."""
        raise NotImplementedError

    def text_of(self, tokens: Any) -> str:
        raise NotImplementedError


def require_same(wanted: Inputs, got: Inputs, architecture: str) -> None:
    if not all(sqnr_db(one, other) >= _FAITHFUL_DB for one, other in zip(wanted, got, strict=True)):
        raise unsupported(architecture, "with a KV cache it gives other answers than without")


def unsupported(architecture: str, why: str) -> CannotExport:
    return CannotExport(
        f"the architecture {architecture} is not supported for this task: {why}. Write its methods "
        "yourself, with a `model.factory` and a `model.driver`."
    )
