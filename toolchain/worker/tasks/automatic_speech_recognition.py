"""Whisper as `encode`, which hears 30 s of audio, and `decode`, which writes one token."""

from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.models import repository as hub
from toolchain.worker.tasks.base import Cache, TokenTask, unsupported, written_greedily


class Transcription(TokenTask):
    token_outputs = ("decode/logits",)

    def text_of(self, result: Any) -> str:
        return str(self.tokenizer.decode(result, skip_special_tokens=True)).strip()

    def words_in(self, text: str) -> list[str] | None:
        """English as Whisper's own evaluation has it, which also evens out British spellings."""
        tokenizer = self.tokenizer
        if self.model.writes_english and getattr(tokenizer, "english_spelling_normalizer", None):
            return list(tokenizer.normalize(text).split())
        return None


class Whisper(torch.nn.Module):
    def __init__(self, repository: Path, language: str | None, context: int, kv_cache: str) -> None:
        super().__init__()
        if (architecture := hub.config(repository).model_type) != "whisper":
            raise unsupported(architecture, "only Whisper is")
        self.hub = hub.model(repository, transformers.AutoModelForSpeechSeq2Seq)
        self.requires_grad_(False)
        config, generation = self.hub.config, self.hub.generation_config
        self._context = min(context, config.max_target_positions)
        self.cache: Cache = import_module(kv_cache).Cache(self._context)
        self.cache.adapt(self.hub)
        language, task = _language_and_task(repository, generation, language)
        self.writes_english = language == "en" or task == "translate"
        heard = self._source(torch.zeros(1, config.max_source_positions, config.d_model))
        self.decode(torch.tensor([[0]]), *self.cache.trial_inputs(), *heard.values())
        for name, buffer in self.named_buffers():
            if name.endswith("_cache"):
                buffer.zero_()
        self.cache.settle({"decode": 1})
        ends = generation.eos_token_id
        listed = {
            "get_prompt_ids": _prompt(generation, language, task),
            "get_eos_ids": [ends] if isinstance(ends, int) else ends,
            "get_suppressed_ids": generation.suppress_tokens,
            "get_suppressed_first_ids": generation.begin_suppress_tokens,
        }
        self.constants = {"get_max_context_len": self._context} | {
            name: list(ids) for name, ids in listed.items() if ids
        }

    def encode(self, input_features: torch.Tensor) -> dict[str, torch.Tensor]:
        return self._source(self.hub.model.encoder(input_features).last_hidden_state)

    def _source(self, heard: torch.Tensor) -> dict[str, torch.Tensor]:
        """What each of the decoder's layers attends to."""
        cross = [layer.encoder_attn for layer in self.hub.model.decoder.layers]
        return self.cache.source(
            [_by_head(it, it.k_proj(heard)) for it in cross],
            [_by_head(it, it.v_proj(heard)) for it in cross],
        )

    def decode(self, token: torch.Tensor, *given: torch.Tensor) -> dict[str, torch.Tensor]:
        decoder, step = self.hub.model.decoder, self.cache.step(token, *given)
        places = torch.nn.functional.embedding(step.positions, decoder.embed_positions.weight)
        state = decoder.embed_tokens(token) + places
        for number, layer in enumerate(decoder.layers):
            own, cross = layer.self_attn, layer.encoder_attn
            normed = layer.self_attn_layer_norm(state)
            new = [_by_head(own, it(normed)) for it in (own.q_proj, own.k_proj, own.v_proj)]
            state = state + own.out_proj(step.attend(own, new).flatten(2))
            query = _by_head(cross, cross.q_proj(layer.encoder_attn_layer_norm(state)))
            state = state + cross.out_proj(step.attend_to_the_source(number, query).flatten(2))
            state = state + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(state))))
        return {"logits": self.hub.proj_out(decoder.layer_norm(state))} | step.new

    def without_and_with_a_cache(self, model: Any) -> tuple[torch.Tensor, torch.Tensor]:
        config, tokens = self.hub.config, torch.tensor([self.constants["get_prompt_ids"] * 2])
        shape = (1, config.num_mel_bins, 2 * config.max_source_positions)
        features = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        tokens, heard = tokens[:, : self._context], model.encode(features)
        with self.cache.unadapted():
            wanted = self.hub(features, decoder_input_ids=tokens, use_cache=False).logits[:, -1:]
        for position in range(tokens.shape[1]):
            got = model.decode(tokens[:, position, None], torch.tensor([position]), **heard)
        return wanted, got["logits"]


def _by_head(attention: Any, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.unflatten(-1, (attention.num_heads, attention.head_dim))


def _languages(generation: Any) -> dict[str, int]:
    return {name.strip("<|>"): it for name, it in getattr(generation, "lang_to_id", {}).items()}


def _language_and_task(repository: Path, generation: Any, asked: str | None) -> tuple[str, str]:
    """The recipe's language comes first. Older repositories store both as forced tokens."""
    language, task = asked or getattr(generation, "language", None), getattr(generation, "task", "")
    if not language:
        files = (hub.settings(repository, it) for it in ("generation_config.json", "config.json"))
        forced = dict(next(filter(None, (it.get("forced_decoder_ids") for it in files)), []))
        language = {it: name for name, it in _languages(generation).items()}.get(forced.get(1, -1))
        tasks = {it: name for name, it in getattr(generation, "task_to_id", {}).items()}
        task = task or tasks.get(forced.get(2), "")
    code = (language or "en").lower().strip("<|>")
    return TO_LANGUAGE_CODE.get(code, code), task or "transcribe"


def _prompt(generation: Any, language: str, task: str) -> list[int]:
    prompt, known = [generation.decoder_start_token_id], _languages(generation)
    if language not in (known or ["en"]):
        names = ", ".join(sorted(known)) or "en"
        raise RecipeMismatch(f"`model.args.language` is {language}; this model knows {names}")
    if known:
        prompt += [known[language], generation.task_to_id[task]]
    no_times = getattr(generation, "no_timestamps_token_id", None)
    return prompt if no_times is None else [*prompt, no_times]


def drive(model: Any, input_features: torch.Tensor) -> list[int]:
    return written_greedily(model, model.encode(input_features))


build = Whisper
