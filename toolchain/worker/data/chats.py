"""Reading chats: a column of messages, each with its role and its content."""

import json
from contextlib import suppress
from typing import Any

from toolchain.worker.core.errors import InputError
from toolchain.worker.data import parquet
from toolchain.worker.data.columns import Choice
from toolchain.worker.data.listing import File
from toolchain.worker.data.records import (
    HEADER_WITHIN_LINES,
    TABLE_SUFFIXES,
    Column,
    as_a_value,
    header_delimiter,
    plain_name,
    read_lines,
    read_records,
)
from toolchain.worker.data.text import TEXT
from toolchain.worker.models.chat import Messages

_MESSAGES = Column(("messages", "conversations", "conversation"), is_text=False)
_ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user"}
_ROLES |= {"assistant": "assistant", "gpt": "assistant", "model": "assistant", "tool": "tool"}
_EXAMPLE = '[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]'


def holds_chats(file: File, choice: Choice) -> bool:
    if not file.id.lower().endswith(TABLE_SUFFIXES):
        return False
    if choice.named.keys() & {"messages", "text"}:
        return "messages" in choice.named
    if parquet.is_parquet(file):
        return any(plain_name(it) in _MESSAGES.names for it in parquet.column_names(file))
    lines = [text for _, text in read_lines(file)[:HEADER_WITHIN_LINES]]
    if not file.id.lower().endswith(".jsonl"):
        header = next((it for it in lines if header_delimiter(it, [TEXT])), None)
        above = lines[: lines.index(header) + 1] if header else lines
        return any(header_delimiter(it, [_MESSAGES]) for it in above)
    with suppress(ValueError, RecursionError, TypeError, IndexError):
        return any(plain_name(it) in _MESSAGES.names for it in json.loads(lines[0]))
    return False


def read_chats(file: File, choice: Choice) -> list[tuple[int, Messages]]:
    """Each with its line."""
    chats = []
    for line, (cell,), _ in read_records(file, [choice.of(_MESSAGES)]):
        where, listed = f"{file.id}, line {line}", as_a_value(cell) if cell.strip() else []
        if not isinstance(listed, list):
            raise InputError(f"{where}: the messages are not a list. Write them as {_EXAMPLE}.")
        if listed:
            messages = [_message(it, f"{where}, message {n}") for n, it in enumerate(listed, 1)]
            chats.append((line, messages))
    return chats


def _message(given: Any, where: str) -> dict[str, str]:
    keys = (
        {plain_name(str(key)): it for key, it in given.items()} if isinstance(given, dict) else {}
    )
    role, content = keys.get("role", keys.get("from")), keys.get("content", keys.get("value"))
    if isinstance(content, list) and all(isinstance(it, dict) for it in content):
        parts = [it.get("text") for it in content]
        content = "".join(parts) if all(isinstance(it, str) for it in parts) else None
    if not isinstance(role, str) or not isinstance(content, str):
        raise InputError(
            f"{where}: it needs a `role`, and text as its `content`, as in {_EXAMPLE}."
        )
    if not (known := _ROLES.get(role.strip().lower())):
        raise InputError(f"{where}: the role {role!r} is unknown. Use system, user or assistant.")
    if any("\ud800" <= it <= "\udfff" for it in content):
        raise InputError(f"{where}: it holds only half of a character. Remove that.")
    return {"role": known, "content": content}
