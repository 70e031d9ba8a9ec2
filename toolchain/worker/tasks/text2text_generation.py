"""T5 as `encode`, which reads a text, and `decode`, which writes one token."""

from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import transformers

from toolchain.worker.models import repository as hub
from toolchain.worker.tasks.base import Cache, TokenTask, unsupported, written_greedily

_FAMILY = ("t5", "mt5", "umt5")


class Rewriting(TokenTask):
    token_outputs = ("decode/logits",)

    def text_of(self, result: Any) -> str:
        return str(self.tokenizer.decode(result, skip_special_tokens=True)).strip()


class T5(torch.nn.Module):
    def __init__(self, repository: Path, context: int, kv_cache: str) -> None:
        super().__init__()
        self.cache: Cache = import_module(kv_cache).Cache(context)
        self._context = context
        if (architecture := hub.config(repository).model_type) not in _FAMILY:
            raise unsupported(architecture, f"only {', '.join(_FAMILY)} are")
        self.hub = hub.model(repository, transformers.AutoModelForSeq2SeqLM).requires_grad_(False)
        config, generation = self.hub.config, self.hub.generation_config
        is_scaled = getattr(
            config, "scale_decoder_outputs", architecture == "umt5" and config.tie_word_embeddings
        )
        self._scale = config.d_model**-0.5 if is_scaled else 1.0
        for own in (it.layer[0].SelfAttention for it in self.hub.decoder.block):
            for name in ("key_cache", "value_cache"):
                own.register_buffer(name, torch.zeros(1, context, own.n_heads, config.d_kv), False)
            if own.has_relative_attention_bias:  # by head, and by how long ago a token came
                by_age = own.compute_bias(context, 1)[0, :, :, 0]
                own.register_buffer("bias_by_age", by_age.contiguous(), False)
        ends = generation.eos_token_id
        self.constants = {
            "get_max_context_len": context,
            "get_prompt_ids": [generation.decoder_start_token_id or 0],
            "get_eos_ids": [ends] if isinstance(ends, int) else list(ends),
        }

    def encode(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        """What each of the decoder's layers attends to, and which of that is no padding."""
        read = self.hub.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]
        mask = torch.where(attention_mask > 0, 1.0, 0.0)
        read = read * mask[..., None]
        cross = [it.layer[1].EncDecAttention for it in self.hub.decoder.block]
        keys, values = ([_by_head(it, getattr(it, name)(read)) for it in cross] for name in "kv")
        return self.cache.source(keys, values) | {"mask": mask}

    def decode(
        self,
        token: torch.Tensor,
        position: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        mask: torch.Tensor,
    ) -> dict[str, torch.Tensor]:
        decoder, context = self.hub.decoder, self._context
        step = self.cache.step(token, position, keys, values, mask)
        state = decoder.embed_tokens(token)
        ages, bias = (position - torch.arange(context)).clamp(min=0), None
        for number, block in enumerate(decoder.block):
            first, second, feed_forward = block.layer
            own, cross, normed = (
                first.SelfAttention,
                second.EncDecAttention,
                first.layer_norm(state),
            )
            if own.has_relative_attention_bias:
                bias = own.bias_by_age.index_select(1, ages)[:, None]
            new = tuple(_by_head(own, it(normed)) for it in (own.q, own.k, own.v))
            mixed = step.attend(own, new, scale=1.0, bias=bias)
            state = state + own.o(mixed.flatten(2))
            query = _by_head(cross, cross.q(second.layer_norm(state)))
            mixed = step.attend_to_the_source(number, query, scale=1.0)
            state = feed_forward(state + cross.o(mixed.flatten(2)))
        return {"logits": self.hub.lm_head(decoder.final_layer_norm(state) * self._scale)}

    def without_and_with_a_cache(self, model: Any) -> tuple[torch.Tensor, torch.Tensor]:
        ids = torch.arange(3, 87, 7)[None] % self.hub.config.vocab_size
        tokens = ids[:, : min(self._context, 5)]
        wanted = self.hub(input_ids=ids[:, :9], decoder_input_ids=tokens, use_cache=False).logits
        read = model.encode(ids, (torch.arange(ids.shape[1]) < 9).long()[None])
        for position in range(tokens.shape[1]):
            got = model.decode(tokens[:, position, None], torch.tensor([position]), **read)
        return wanted[:, -1:], got["logits"]


def _by_head(attention: Any, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.unflatten(-1, (attention.n_heads, -1))


def drive(model: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> list[int]:
    return written_greedily(model, model.encode(input_ids, attention_mask))


build = T5
