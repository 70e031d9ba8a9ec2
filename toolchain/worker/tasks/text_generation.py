"""A language model as ExecuTorch's TextLLMRunner calls it: forward(tokens, position)."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import transformers

from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.models import repository as hub
from toolchain.worker.tasks.base import TokenTask, unsupported

_ATTENTION = "ptebuild"
_SINGLE_STEPS = 2  # at the end of each sample, as in generation
_SHOWN_PROMPT, _SHOWN_TOKENS, _WRITTEN_TOKENS = 12, 24, 64


@dataclass
class _Place:
    """Where the current call's tokens lie. Not every model hands arguments on to its attention."""

    cache: Any  # the backend's module
    context: int
    start: Any = None
    positions: Any = None
    widest_window: int = 0

    def attention(self, layer: Any, *tensors: Any, **options: Any) -> tuple[torch.Tensor, None]:
        query, keys, values = (it.transpose(1, 2) for it in tensors[:3])
        window = options.get("sliding_window") or self.context
        if window < self.context:
            self.widest_window = max(self.widest_window, window)
        mixed = self.cache.attend(
            layer,
            (query, keys, values),
            self.start,
            self.context,
            scale=options.get("scaling"),
            window=window,
            softcap=options.get("softcap"),
            positions=self.positions,
        )
        return mixed, None


class Generation(TokenTask):
    token_outputs = ("0",)

    def text_of(self, result: Any) -> str:
        return str(self.tokenizer.decode(result))


class LanguageModel(torch.nn.Module):
    def __init__(self, repository: Path, context: int, chunk: int, kv_cache: str) -> None:
        super().__init__()
        self.hub = hub.model(repository, transformers.AutoModelForCausalLM).requires_grad_(False)
        self._context, self._chunk = context, chunk
        self._place = _Place(import_module(kv_cache), context)
        config = self.hub.config.get_text_config()
        if context > (most := getattr(config, "max_position_embeddings", context)):
            raise RecipeMismatch(f"this model holds {most} tokens; lower `model.args.context`")
        transformers.AttentionInterface.register(_ATTENTION, self._place.attention)
        self.hub.config._attn_implementation = _ATTENTION
        try:
            self(torch.zeros(1, 2, dtype=torch.long), torch.tensor([0]))  # this makes the caches
        except (RuntimeError, TypeError, ValueError, KeyError) as error:
            raise unsupported(config.model_type, "it does not run on a KV cache") from error
        caches = [it for name, it in self.named_buffers() if name.endswith("_cache")]
        if not caches:
            raise unsupported(config.model_type, "its attention cannot be replaced")
        for each in caches:
            each.zero_()
        self.constants = {
            "get_max_seq_len": chunk,
            "get_max_context_len": context,
            "get_vocab_size": config.vocab_size,
            "enable_dynamic_shape": True,
            "use_kv_cache": True,
            "use_sdpa_with_kv_cache": True,
            **_special_ids(self.hub.generation_config, config),
        }

    def forward(self, tokens: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        place = self._place
        place.start = place.cache.start_of(position, tokens.shape[1], self._context)
        place.positions = torch.arange(tokens.shape[1]) + position
        try:
            ids = place.positions[None]
            return self.hub(input_ids=tokens, position_ids=ids, use_cache=False).logits
        finally:
            place.start = place.positions = None

    def without_and_with_a_cache(self) -> tuple[torch.Tensor, torch.Tensor]:
        length = min(self._context, self._place.widest_window + 8)
        tokens = torch.arange(3, 3 + 7 * length, 7)[None] % self.constants["get_vocab_size"]
        self.hub.config._attn_implementation = "eager"
        wanted = self.hub(input_ids=tokens, use_cache=False).logits[:, -1]
        self.hub.config._attn_implementation = _ATTENTION
        for start, stop in _pieces(length, self._chunk):
            got = self(tokens[:, start:stop], torch.tensor([start]))[:, -1]
        return wanted, got


def _special_ids(generation: Any, config: Any) -> dict[str, Any]:
    first, last = (
        it if (it := getattr(generation, name, None)) is not None else getattr(config, name, None)
        for name in ("bos_token_id", "eos_token_id")
    )
    ids = {"get_bos_id": first, "get_eos_ids": [last] if isinstance(last, int) else last}
    return {name: value for name, value in ids.items() if value is not None}


def _pieces(length: int, chunk: int) -> list[tuple[int, int]]:
    prompt = max(1, length - _SINGLE_STEPS)
    starts = [*range(0, prompt, chunk), *range(prompt, length)]
    return list(zip(starts, [*starts[1:], length], strict=True))


def drive(model: Any, tokens: torch.Tensor) -> dict[str, torch.Tensor]:
    """Reads a text, and says how well each token was foreseen."""
    pieces = _pieces(tokens.shape[1], model.get_max_seq_len())
    logits = [model(tokens[:, start:stop], torch.tensor([start]))[0] for start, stop in pieces]
    scores, following = torch.cat(logits)[:-1], tokens[0, 1:]
    return {
        "log_probability": scores.log_softmax(-1).gather(1, following[:, None])[:, 0],
        "is_right": scores.argmax(-1) == following,
    }


def show(model: Any, tokens: torch.Tensor) -> list[int]:
    """Goes on from the start of a text."""
    prompt = tokens[0, : min(_SHOWN_PROMPT, model.get_max_seq_len())].tolist()
    return _continued(model, prompt, _SHOWN_TOKENS, ends=[])


def go_on(model: Any, tokens: torch.Tensor) -> list[int]:
    """From a whole prompt, for `ptebuild run`."""
    ends = vars(model).get("get_eos_ids", list)()
    return _continued(model, tokens[0].tolist(), _WRITTEN_TOKENS, ends)


def _continued(model: Any, written: list[int], count: int, ends: list[int]) -> list[int]:
    """Always with the likeliest token."""
    start, most = 0, min(len(written) + count, model.get_max_context_len())
    while len(written) < most:
        piece = written[start : start + model.get_max_seq_len()]
        logits = model(torch.tensor([piece]), torch.tensor([start]))
        if (start := start + len(piece)) == len(written):
            if (best := int(logits[0, -1].argmax())) in ends:
                break
            written.append(best)
    return written


build = LanguageModel
