"""Turns a text into token ids of a bounded length, with a repository's own tokenizer."""

from pathlib import Path
from typing import Any

from toolchain.worker.errors import RecipeMismatch
from toolchain.worker.tasks import repository

# These number their positions from after the padding id, so not all of them are usable.
_POSITIONS_AFTER_PADDING = frozenset({
    "camembert", "data2vec-text", "ibert", "longformer", "luke", "mpnet", "roberta",
    "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod",
})  # fmt: skip


class Tokenizing:
    def __init__(self, folder: Path, tokens: int) -> None:
        config = repository.config(folder).get_text_config()
        self._tokenizer = repository.tokenizer(folder)
        self._tokens = tokens
        self._padding_id = padding_id(self._tokenizer, config)
        if (most := _most_tokens(config)) and tokens > most:
            raise RecipeMismatch(
                f"data.args.tokens is {tokens}, but the model takes at most {most}. Lower it."
            )
        if tokens <= (special := self._tokenizer.num_special_tokens_to_add()):
            raise RecipeMismatch(
                f"data.args.tokens is {tokens}, which leaves no room for text beside the "
                f"tokenizer's {special} special tokens. Raise it."
            )

    def described(self, *, is_padded: bool) -> dict[str, Any]:
        padding = {
            "tokens": self._tokens,
            "padding_id": self._padding_id,
            "padding_side": self._tokenizer.padding_side,
        }
        return {"kind": "text", "tokenizer": "assets"} | (padding if is_padded else {})

    def ids(self, text: str) -> list[int]:
        return self._at_most(self._tokens, text)

    def padded(self, text: str) -> tuple[list[int], list[int]]:
        """The ids and the attention mask."""
        ids = self.ids(text)
        missing = self._tokens - len(ids)
        if self._tokenizer.padding_side == "left":
            return [self._padding_id] * missing + ids, [0] * missing + [1] * len(ids)
        return ids + [self._padding_id] * missing, [1] * len(ids) + [0] * missing

    def truncates(self, text: str) -> bool:
        return len(self._at_most(self._tokens + 1, text)) > self._tokens

    def _at_most(self, tokens: int, text: str) -> list[int]:
        return self._tokenizer(text, truncation=True, max_length=tokens)["input_ids"]


def padding_id(tokenizer: Any, config: Any) -> int:
    """Tokenizers of language models often have no token for padding."""
    choices = tokenizer.pad_token_id, getattr(config, "pad_token_id", None), tokenizer.eos_token_id
    return next((it for it in choices if it is not None and it >= 0), 0)


def _most_tokens(config: Any) -> int | None:
    positions = getattr(config, "max_position_embeddings", None)
    if positions is None or positions < 0:
        return None
    if config.model_type in _POSITIONS_AFTER_PADDING:
        return positions - config.pad_token_id - 1
    return positions
