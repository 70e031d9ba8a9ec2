"""Turns texts into token ids of a bounded length, with a repository's own tokenizer."""

from pathlib import Path
from typing import Any

from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.models import repository
from toolchain.worker.models.sentence_settings import SentenceSettings

Texts = tuple[str, ...]  # one text, or a pair

# These number their positions from after the padding id, so not all of them are usable.
POSITIONS_AFTER_PADDING = frozenset({
    "camembert", "data2vec-text", "ibert", "longformer", "luke", "mpnet", "roberta",
    "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod",
})  # fmt: skip


class Tokenizing:
    def __init__(
        self, folder: Path, tokens: int, settings: SentenceSettings, *, takes_pairs: bool
    ) -> None:
        config = repository.config(folder).get_text_config()
        self._tokenizer, self._settings = repository.tokenizer(folder), settings
        self._tokens, self._takes_pairs = tokens, takes_pairs
        self._kept = min(tokens, settings.most_tokens or tokens)
        self._padding = {"input_ids": padding_id(self._tokenizer, config), "attention_mask": 0}
        # Without them, the model cannot tell which of the two texts a token is from.
        if takes_pairs and "token_type_ids" in self._tokenizer("a", "b"):
            self._padding["token_type_ids"] = self._tokenizer.pad_token_type_id
        if (most := _most_tokens(config)) and tokens > most:
            raise RecipeMismatch(
                f"data.args.tokens is {tokens}, but the model takes at most {most}. Lower it."
            )
        if (
            tokens
            <= (special := self._tokenizer.num_special_tokens_to_add(takes_pairs)) + takes_pairs
        ):
            raise RecipeMismatch(
                f"data.args.tokens is {tokens}, which leaves no room for text beside the "
                f"tokenizer's {special} special tokens. Raise it."
            )

    def described(self, *, is_padded: bool) -> dict[str, Any]:
        stated: dict[str, Any] = {"kind": "text", "tokenizer": "assets"}
        if is_padded:
            stated["tokens"], stated["padding_id"] = self._tokens, self._padding["input_ids"]
            stated["padding_side"] = self._tokenizer.padding_side
        if self._kept < self._tokens:
            stated["truncate_to"] = self._kept
        if self._takes_pairs:
            stated |= {"pairs": True, "truncation": "longest_first", "inputs": list(self._padding)}
        if "token_type_ids" in self._padding:
            stated["padding_type_id"] = self._padding["token_type_ids"]
        return stated | self._settings.described()

    def ids(self, texts: Texts) -> list[int]:
        return self._at_most(self._kept, texts)["input_ids"]

    def padded(self, texts: Texts) -> list[list[int]]:
        """One row for each input of the model."""
        encoded = self._at_most(self._kept, texts)
        missing = self._tokens - len(encoded["input_ids"])
        before, after = (missing, 0) if self._tokenizer.padding_side == "left" else (0, missing)
        return [[it] * before + encoded[name] + [it] * after for name, it in self._padding.items()]

    def truncates(self, texts: Texts) -> bool:
        return len(self._at_most(self._kept + 1, texts)["input_ids"]) > self._kept

    def _at_most(self, tokens: int, texts: Texts) -> Any:
        cased = map(self._settings.cased, (self._settings.prompt + texts[0], *texts[1:]))
        return self._tokenizer(
            *cased, truncation=True, max_length=tokens, return_attention_mask=True
        )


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
