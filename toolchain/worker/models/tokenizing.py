"""Turns texts into token ids of a bounded length, with a repository's own tokenizer."""

from pathlib import Path
from typing import Any

import torch

from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.models import repository
from toolchain.worker.models.sentence_settings import SentenceSettings
from toolchain.worker.models.token_steps import steps_of

Texts = tuple[str, ...]  # one text, or a pair
Offsets = tuple[int, int] | None

# These number their positions from after the padding id, so not all of them are usable.
POSITIONS_AFTER_PADDING = frozenset({
    "camembert", "data2vec-text", "ibert", "longformer", "luke", "mpnet", "roberta",
    "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod",
})  # fmt: skip


class Tokenizing:
    def __init__(
        self,
        folder: Path,
        tokens: int,
        settings: SentenceSettings,
        *,
        takes_pairs: bool,
        truncation: str = "longest_first",
    ) -> None:
        config = (it := repository.config_if_any(folder)) and it.get_text_config()
        self._truncation = truncation
        self.tokenizer, self._settings = repository.tokenizer(folder), settings
        self._tokens, self._takes_pairs = tokens, takes_pairs
        self._kept = min(tokens, settings.most_tokens or tokens)
        self._padding = {"input_ids": padding_id(self.tokenizer, config), "attention_mask": 0}
        # Without them, the model cannot tell which of the two texts a token is from.
        if takes_pairs and "token_type_ids" in self.tokenizer("a", "b"):
            self._padding["token_type_ids"] = self.tokenizer.pad_token_type_id
        if (most := _most_tokens(config)) and tokens > most:
            raise RecipeMismatch(
                f"data.args.tokens is {tokens}, but the model takes at most {most}. Lower it."
            )
        if (
            tokens
            <= (special := self.tokenizer.num_special_tokens_to_add(takes_pairs)) + takes_pairs
        ):
            raise RecipeMismatch(
                f"data.args.tokens is {tokens}, which leaves no room for text beside the "
                f"tokenizer's {special} special tokens. Raise it."
            )

    def described(self, *, is_padded: bool) -> dict[str, Any]:
        stated: dict[str, Any] = {"kind": "text", "tokenizer": "assets"}
        if is_padded:
            stated["tokens"], stated["padding_id"] = self._tokens, self._padding["input_ids"]
            stated["padding_side"] = self.tokenizer.padding_side
            stated |= steps_of(self.tokenizer, self._takes_pairs)
        if self._kept < self._tokens:
            stated["truncate_to"] = self._kept
        if self._takes_pairs:
            stated |= {"pairs": True, "truncation": self._truncation, "inputs": list(self._padding)}
        if "token_type_ids" in self._padding:
            stated["padding_type_id"] = self._padding["token_type_ids"]
        return stated | self._settings.described()

    def ids(self, texts: Texts) -> list[int]:
        return self._at_most(self._kept, texts)["input_ids"]

    def padded(self, texts: Texts) -> list[list[int]]:
        """One row for each input of the model."""
        return self._rows(self._at_most(self._kept, texts))

    def located(self, texts: Texts) -> tuple[list[list[int]], list[Offsets]]:
        """Also the characters that each token of the last text stands for."""
        if not self.tokenizer.is_fast:
            raise RecipeMismatch(
                f"this task needs a tokenizer.json, and transformers cannot make one for "
                f"{type(self.tokenizer).__name__}. Choose another repository, or write a loader."
            )
        encoded = self._at_most(self._kept, texts, return_offsets_mapping=True)
        tokens = zip(encoded.sequence_ids(), encoded["offset_mapping"], strict=True)
        offsets = [
            _stripped(texts[-1], *it) if side == len(texts) - 1 else None for side, it in tokens
        ]
        return self._rows(encoded), self._filled(offsets, None)

    def leaves_room(self, first: str) -> bool:
        """For a second text."""
        return len(self.tokenizer(first, "a")["input_ids"]) <= self._kept

    def _rows(self, encoded: Any) -> list[list[int]]:
        return [self._filled(encoded[name], it) for name, it in self._padding.items()]

    def _filled(self, row: list[Any], padding: Any) -> list[Any]:
        missing = [padding] * (self._tokens - len(row))
        return missing + row if self.tokenizer.padding_side == "left" else row + missing

    def truncates(self, texts: Texts) -> bool:
        return len(self._at_most(self._kept + 1, texts)["input_ids"]) > self._kept

    def _at_most(self, tokens: int, texts: Texts, **options: bool) -> Any:
        cased = map(self._settings.cased, (self._settings.prompt + texts[0], *texts[1:]))
        return self.tokenizer(
            *cased,
            truncation=self._truncation,
            max_length=tokens,
            return_attention_mask=True,
            **options,
        )


def _stripped(text: str, start: int, end: int) -> tuple[int, int]:
    """Many tokenizers count the space before a word as a part of it."""
    return end - len(text[start:end].lstrip()), end


def as_inputs(rows: list[list[int]]) -> tuple[torch.Tensor, ...]:
    return tuple(torch.tensor([row], dtype=torch.int64) for row in rows)


def padding_id(tokenizer: Any, config: Any) -> int:
    """Tokenizers of language models often have no token for padding."""
    choices = tokenizer.pad_token_id, getattr(config, "pad_token_id", None), tokenizer.eos_token_id
    return next((it for it in choices if it is not None and it >= 0), 0)


def _most_tokens(config: Any) -> int | None:
    positions = getattr(config, "max_position_embeddings", None)
    if positions is None or positions < 0:
        return None
    if config.model_type in POSITIONS_AFTER_PADDING:
        return positions - config.pad_token_id - 1
    return positions
