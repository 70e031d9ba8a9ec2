"""Spells out what a tokenizer does as transformers has set it up, for an app that cannot run it."""

import json
from itertools import groupby
from typing import Any

_MOST_WHOLE_TOKENS = 1000


def steps_of(tokenizer: Any, takes_pairs: bool) -> dict[str, Any]:
    if not tokenizer.is_fast:
        return {}
    steps = {"truncation_side": "left"} if tokenizer.truncation_side == "left" else {}
    return steps | _template(tokenizer, 1 + takes_pairs) | _word_pieces(tokenizer.backend_tokenizer)


def _template(tokenizer: Any, texts: int) -> dict[str, Any]:
    encoded = tokenizer(*["a w1"] * texts, return_token_type_ids=True)
    tokens = zip(
        encoded.sequence_ids(), encoded["input_ids"], encoded["token_type_ids"], strict=True
    )
    template: list[list[Any]] = []
    for side, group in groupby(tokens, lambda it: it[0]):
        own = [[token, kind] for _, token, kind in group]
        template += own if side is None else [[("first", "second")[side], own[0][1]]]
    return {"template": template} if sum(isinstance(it, str) for it, _ in template) == texts else {}


def _word_pieces(core: Any) -> dict[str, Any]:
    """Of BERT's kind of tokenizer, which is short enough for the Android kit to repeat."""
    kinds = [type(it).__name__ for it in (core.normalizer, core.pre_tokenizer, core.model)]
    if kinds != ["BertNormalizer", "BertPreTokenizer", "WordPiece"]:
        return {}
    added, own = (
        sorted(core.get_added_tokens_decoder().items()),
        json.loads(core.normalizer.__getstate__()),
    )
    is_plain = own["clean_text"] and not any(it.single_word for _, it in added)
    if not is_plain or len(added) > _MOST_WHOLE_TOKENS:
        return {}
    stated = {
        "lower_case": own["lowercase"],
        "strip_accents": own["lowercase"] if own["strip_accents"] is None else own["strip_accents"],
        "split_chinese": own["handle_chinese_chars"],
        "prefix": core.model.continuing_subword_prefix,
        "unknown_id": core.token_to_id(core.model.unk_token),
        "longest_word": core.model.max_input_chars_per_word,
        "whole_tokens": [[it.content, number, it.normalized] for number, it in added],
    }
    return {"word_pieces": stated}
