"""The drivers of a language model, for either way of keeping its cache."""

from collections.abc import Iterator
from typing import Any

import torch

from toolchain.worker.core.app_cache import NO_TOKEN

PREFILL, DECODE = "prefill_forward", "kv_forward"
_SINGLE_STEPS = 3  # at the end of each sample, as in generation
_SHOWN_PROMPT = 12
_SHOWN_TOKENS, _SHOWN_ON_THE_EMULATOR = 24, 8


def _scores(model: Any, tokens: list[int], start: int) -> Iterator[torch.Tensor]:
    """Of each of the tokens from `start` on, one call at a time."""
    methods = vars(model)
    chunk = methods.get("get_chunk_len", model.get_max_seq_len)()  # which 0.2.0 gives as that
    while piece := tokens[start : start + chunk]:
        position = torch.tensor([start])
        if PREFILL not in methods:
            scores = model.forward(torch.tensor([piece]), position)
        elif piece[1:] and start + chunk <= model.get_max_context_len():
            padded = piece + [NO_TOKEN] * (chunk - len(piece))
            scores = model.prefill_forward(torch.tensor([padded]), position)["logits"]
        else:
            scores = model.kv_forward(torch.tensor([piece[:1]]), position)["logits"]
        yield scores[0]
        start += scores.shape[1]


def read_whole(model: Any, tokens: list[int]) -> torch.Tensor:
    """Each token's scores. The last few are read singly."""
    prompt = max(min(2, len(tokens)), len(tokens) - _SINGLE_STEPS)
    scores = [*_scores(model, tokens[:prompt], 0)]
    for start in range(prompt, len(tokens)):
        scores += _scores(model, tokens[: start + 1], start)
    return torch.cat(scores)


def drive(model: Any, tokens: torch.Tensor, *_: torch.Tensor) -> dict[str, torch.Tensor]:
    """Reads a text, and says how well each token was foreseen."""
    ids = tokens[0, : model.get_max_context_len()]
    scores, following = read_whole(model, ids.tolist())[:-1], ids[1:]
    return {
        "log_probability": scores.log_softmax(-1).gather(1, following[:, None])[:, 0],
        "is_right": scores.argmax(-1) == following,
    }


def show(model: Any, tokens: torch.Tensor, asked: torch.Tensor | None = None) -> list[int]:
    """Goes on from the start of a text. A chat has `asked` tokens before its first answer."""
    count = _SHOWN_ON_THE_EMULATOR if PREFILL in vars(model) else _SHOWN_TOKENS
    if asked is None:
        return _continued(model, tokens[0, :_SHOWN_PROMPT].tolist(), 0, count, ends=[])
    prompt = tokens[0, : int(asked)].tolist()
    return _continued(model, prompt, 0, count, _ends(model))


def go_on(model: Any, tokens: torch.Tensor, known: torch.Tensor | int = 0) -> list[int]:
    """For `ptebuild run`. The cache already holds the first `known` tokens."""
    count = model.get_max_new_tokens()
    return _continued(model, tokens[0].tolist(), int(known), count, _ends(model))


def _ends(model: Any) -> list[int]:
    return list(vars(model).get("get_eos_ids", list)())


def _continued(model: Any, prompt: list[int], start: int, count: int, ends: list[int]) -> list[int]:
    """Always with the likeliest token."""
    written = prompt[:]
    while len(written) < min(len(prompt) + count, model.get_max_context_len()):
        *_, scores = _scores(model, written, start)
        if (best := int(scores[-1].argmax())) in ends:
            break
        start = len(written)
        written.append(best)
    return written
