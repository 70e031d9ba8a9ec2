"""A language model as ExecuTorch's runners call it.

TextLLMRunner calls `forward`. The QNN runner holds the cache itself, and calls `prefill_forward`
with a chunk of tokens and `kv_forward` with one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import transformers

from toolchain.protocol.jobs import Read
from toolchain.worker.core.calls import Outputs
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.models import chat
from toolchain.worker.models import repository as hub
from toolchain.worker.models.task import PLAINLY
from toolchain.worker.tasks.base import Cache, Step, TokenTask, unsupported
from toolchain.worker.tasks.text_drivers import DECODE, PREFILL, read_whole

_ATTENTION = "ptebuild"
_ALWAYS_WITH_A_WINDOW = ("gemma2", "gemma3")  # for the QNN runner, however short the context is


@dataclass
class _Place:
    """The current call's step. Not every model hands arguments on to its attention."""

    step: Step | None = None
    windows: frozenset[int] = frozenset()  # of the layers that have attended; 0 is none

    def attention(self, layer: Any, *tensors: Any, **options: Any) -> tuple[torch.Tensor, None]:
        assert self.step
        if ((window := options.get("sliding_window")) or 0) not in self.windows:
            self.windows |= {window or 0}
        given = {"scale": options.get("scaling"), "softcap": options.get("softcap")}
        return self.step.attend(layer, tensors[:3], are_by_head=True, window=window, **given), None


class Generation(TokenTask):
    token_outputs = ("0", f"{PREFILL}/logits", f"{DECODE}/logits")

    @cached_property
    def _decoding(self) -> dict[str, Any]:
        ends = self.model.constants.get("get_eos_ids", [])
        return self.read["decoding"] or chat.decoding_of(self.tokenizer, ends)

    @property
    def constants(self) -> dict[str, Any]:
        ends = self._decoding["stop_ids"]
        return super().constants | ({"get_eos_ids": ends} if ends else {})

    def settled(self, inputs: list[str], answers: Iterator[Outputs]) -> Read:
        return {**PLAINLY, "decoding": self._decoding}

    def text_of(self, result: Any) -> str | None:
        return str(self.tokenizer.decode(result)) if isinstance(result, list) else None


class LanguageModel(torch.nn.Module):
    def __init__(self, repository: Path, context: int, chunk: int | None, kv_cache: str) -> None:
        super().__init__()
        self.hub = hub.model(repository, transformers.AutoModelForCausalLM).requires_grad_(False)
        self.cache: Cache = import_module(kv_cache).Cache(context)
        self._place, self._scored = _Place(), 0
        config = self.hub.config.get_text_config()
        if context > (most := getattr(config, "max_position_embeddings", context)):
            raise RecipeMismatch(f"this model holds {most} tokens; lower `model.args.context`")
        transformers.AttentionInterface.register(_ATTENTION, self._place.attention)
        self.hub.config._attn_implementation = _ATTENTION
        try:
            self.cache.adapt(self.hub)
            self(torch.zeros(1, 1, dtype=torch.long), *self.cache.trial_inputs())
        except (RuntimeError, TypeError, ValueError, KeyError) as error:
            raise unsupported(config.model_type, "it does not run on a KV cache") from error
        if not self._place.windows:
            raise unsupported(config.model_type, "its attention cannot be replaced")
        for name, buffer in self.named_buffers():
            if name.endswith("_cache"):
                buffer.zero_()
        # Each row of a chunk takes a place from the prompt, where the app holds the cache.
        rows = {PREFILL: chunk or max(2, min(128, context // 4)), DECODE: 1}
        has_a_window = config.model_type.startswith(_ALWAYS_WITH_A_WINDOW)
        self.cache.settle(rows, has_a_window=has_a_window)
        self.constants = {
            "get_max_seq_len": context,  # with less, TextLLMRunner writes on past the cache's end
            "get_max_context_len": context,
            "get_vocab_size": config.vocab_size,
            **_special_ids(self.hub.generation_config, config),
        }
        if form := self.cache.form:
            self.constants["get_chunk_len"] = form.steps[PREFILL]["tokens"].shape[1]
        else:
            self._scored = self.constants["get_chunk_len"] = chunk or min(128, context // 2)
            flags = ("enable_dynamic_shape", "use_kv_cache", "use_sdpa_with_kv_cache")
            self.constants |= dict.fromkeys(flags, True)

    def forward(self, tokens: torch.Tensor, *given: torch.Tensor) -> Any:
        self._place.step = step = self.cache.step(tokens, *given)
        positions = step.positions if step.positions.dim() == 2 else step.positions[None]
        options = {"position_ids": positions, "use_cache": False}
        if self._scored:  # the scores of a whole context would need too much of a phone's memory
            count = tokens.shape[1]
            last = torch.sym_min(count, self._scored)
            options["logits_to_keep"] = torch.arange(last) + (count - last)
        try:
            logits = self.hub(input_ids=tokens, **options).logits
        finally:
            self._place.step = None
        return {"logits": logits} | step.new if step.new else logits

    prefill_forward = kv_forward = forward

    def without_and_with_a_cache(self, model: Any) -> tuple[torch.Tensor, torch.Tensor]:
        context = self.constants["get_max_context_len"]
        widest = max((it for it in self._place.windows if it < context), default=0)
        length = min(context, widest + 8)
        tokens = torch.arange(3, 3 + 7 * length, 7)[None] % self.constants["get_vocab_size"]
        self.hub.config._attn_implementation = "eager"
        with self.cache.unadapted():
            wanted = self.hub(input_ids=tokens, use_cache=False, logits_to_keep=1).logits[0, -1]
        self.hub.config._attn_implementation = _ATTENTION
        return wanted, read_whole(model, tokens[0].tolist())[-1]


def _special_ids(generation: Any, config: Any) -> dict[str, Any]:
    first, last = (
        it if (it := getattr(generation, name, None)) is not None else getattr(config, name, None)
        for name in ("bos_token_id", "eos_token_id")
    )
    ids = {"get_bos_id": first, "get_eos_ids": [last] if isinstance(last, int) else last}
    return {name: value for name, value in ids.items() if value is not None}


build = LanguageModel
