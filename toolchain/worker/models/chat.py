"""A repository's chat template, and what an app has to know to hold a chat without it."""

from datetime import date
from typing import Any
from unittest.mock import patch

from toolchain.worker.core.errors import InputError

Messages = list[dict[str, str]]

_TODAY = date(2025, 1, 1)  # some templates state the date, and a build has to give the same tokens
_MARKS = ("PtebuildFirst", "PtebuildSecond", "PtebuildThird")


def has_a_template(tokenizer: Any) -> bool:
    return bool(tokenizer.chat_template)


def rendered(tokenizer: Any, messages: Messages) -> str:
    """Unless the last message is the model's own, the text ends where its answer starts."""
    asks = messages[-1]["role"] != "assistant"
    try:
        with patch("transformers.utils.chat_template_utils.datetime", now=lambda: _TODAY):
            return str(
                tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=asks)
            )
    except Exception as error:  # a template is a program, and may raise anything
        raise InputError(f"the model's chat template refuses this chat: {error}") from None


def ids_of(tokenizer: Any, messages: Messages) -> list[int]:
    """The template writes all special tokens itself."""
    return list(tokenizer.encode(rendered(tokenizer, messages), add_special_tokens=False))


def decoding_of(tokenizer: Any, ends: list[int]) -> dict[str, Any]:
    """For interface.json. `ends` are those that the model's settings name."""
    plain, whole = (tokenizer.encode("a", add_special_tokens=it) for it in (False, True))
    starts_with_bos = whole[:1] == [tokenizer.bos_token_id] != plain[:1]
    chat = _pieces(tokenizer) if has_a_template(tokenizer) else None
    if chat:  # the settings often name only the end of a whole text
        after = tokenizer.encode(chat["after_answer"].strip(), add_special_tokens=False)
        ends = [*ends, *(it for it in after[:1] if it in tokenizer.added_tokens_decoder)]
    ends = list(dict.fromkeys(ends))
    return {
        "kind": "tokens",
        "stop_ids": ends,
        "stop_tokens": tokenizer.convert_ids_to_tokens(ends),
        "bos_id": tokenizer.bos_token_id,
        "num_bos": int(starts_with_bos),
        "chat": chat,
    }


def _pieces(tokenizer: Any) -> dict[str, Any] | None:
    """The texts that the template puts around the messages, since few apps can run a template."""

    def between(*roles: str) -> list[str] | None:
        messages = [{"role": role, "content": it} for role, it in zip(roles, _MARKS, strict=False)]
        try:
            texts = [rendered(tokenizer, messages)]
        except InputError:
            return None
        for mark in _MARKS[: len(roles)]:
            if texts[-1].count(mark) != 1:
                return None
            texts[-1:] = texts[-1].split(mark)
        return texts

    first, turns = between("user"), between("user", "assistant", "user")
    if not (first and turns):
        return None
    system = between("system", "user")
    return {
        "template": tokenizer.get_chat_template(),
        "start": first[0],
        "around_system": system and system[:2],
        "after_question": first[1],
        "after_answer": turns[2],
    }
