"""The tasks whose one call gives scores: for a pair of texts, a token, a pixel or a frame."""

from collections.abc import Callable, Iterator
from typing import Any

from toolchain.protocol.jobs import Read
from toolchain.worker.core.calls import Outputs
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.models.task import PLAINLY, Task, first_tensor


def _fits(
    answers: Iterator[Outputs], wanted: str, test: Callable[..., bool], count: int = 1
) -> bool:
    """False under a driver, which decides itself what the outputs mean."""
    if (outputs := next(answers, None)) is None:
        return False
    first = list(outputs.values())[:count]
    if len(first) < count or not all(it.is_floating_point() and test(it.shape) for it in first):
        found = ", ".join(f"{name} {list(it.shape)}" for name, it in outputs.items())
        raise RecipeMismatch(
            f"this task needs {wanted} first, and the model gives {found}. Correct `model.task`, "
            "or choose the outputs with `model.outputs`."
        )
    return True


def _mask_among(inputs: list[str]) -> int | None:
    return next((at for at, name in enumerate(inputs) if "mask" in name), None)


class Ranking(Task):
    def settled(self, inputs: list[str], answers: Iterator[Outputs]) -> Read:
        _fits(answers, "one score, or two for no and yes", lambda it: it.numel() in (1, 2))
        return PLAINLY

    def score_of(self, result: Any) -> float | None:
        if (scores := first_tensor(result)) is not None and scores.numel() == 2:
            return float(scores.flatten().diff())
        return super().score_of(result)


class Tagging(Task):
    def settled(self, inputs: list[str], answers: Iterator[Outputs]) -> Read:
        fits = _fits(answers, "scores of [1, tokens, tags]", lambda it: len(it) == 3 and it[0] == 1)
        return PLAINLY | {"mask": _mask_among(inputs)} if fits else PLAINLY


class Answering(Task):
    def settled(self, inputs: list[str], answers: Iterator[Outputs]) -> Read:
        wanted = "scores of [1, tokens] for the start and for the end"
        fits = _fits(answers, wanted, lambda it: len(it) == 2 and it[0] == 1, count=2)
        return PLAINLY | {"outputs": 2, "mask": _mask_among(inputs)} if fits else PLAINLY


class Segmenting(Task):
    def settled(self, inputs: list[str], answers: Iterator[Outputs]) -> Read:
        _fits(answers, "scores of [1, classes, height, width]", lambda it: len(it) == 4)
        return PLAINLY


class Hearing(Task):
    """With a CTC head, which scores each symbol for each frame of a clip."""

    def settled(self, inputs: list[str], answers: Iterator[Outputs]) -> Read:
        if not _fits(answers, "scores of [1, frames, symbols]", lambda it: len(it) == 3):
            return PLAINLY
        decoding: dict[str, Any] = {"layout": "ctc", "blank_id": 0}
        if tokenizer := self.tokenizer:
            decoding["blank_id"] = tokenizer.pad_token_id or 0
            decoding["word_delimiter"] = getattr(tokenizer, "word_delimiter_token", None)
        return PLAINLY | {"blank": decoding["blank_id"], "decoding": decoding}

    def text_of(self, result: Any) -> str | None:
        scores = first_tensor(result)
        if scores is None or self.read["blank"] is None or not self.tokenizer:
            return super().text_of(result)
        return " ".join(self.tokenizer.decode(scores[0].argmax(-1).tolist()).split())
