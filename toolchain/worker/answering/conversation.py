"""A chat of several turns, in which each text is the user's next message."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from toolchain.protocol.results import Shown
from toolchain.worker.answering.calling import Calling
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.models import chat

_ROOM_FOR_AN_ANSWER = 0.25  # of the context, before the earliest turns are left out


def conversation(
    questions: Sequence[str], tokenizer: Any, calling: Calling, constants: dict[str, Any]
) -> Iterator[Shown]:
    context, most = constants["get_max_context_len"], constants["get_max_new_tokens"]
    _require_room(questions, tokenizer, context)
    longest = context - min(most, int(context * _ROOM_FOR_AN_ANSWER))
    messages, cached = chat.Messages(), list[int]()
    for question in questions:
        messages.append({"role": "user", "content": question})
        notes = []
        while len(prompt := chat.ids_of(tokenizer, messages)) > longest and messages[1:]:
            del messages[:2]
            notes = [f"Earlier turns were left out, since the context holds {context} tokens."]
        known = next((n for n, it in enumerate(prompt[:-1]) if cached[n : n + 1] != [it]), None)
        known = len(prompt) - 1 if known is None else known
        written = calling.go_on((torch.tensor([prompt]), torch.tensor(known)))
        cached, answer = written[:-1], written[len(prompt) :]
        text = tokenizer.decode(answer, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": text})
        values = {"text": text, "truncated": bool(notes), "ended_by": "end token"}
        if len(written) == context:
            values["ended_by"] = "context"
            notes.append(f"The answer stops here, since the context holds {context} tokens.")
        elif len(answer) == most:
            values["ended_by"] = "max tokens"
            notes.append(f"The answer was cut after {most} tokens. Raise --max-tokens for more.")
        yield Shown(input=question, lines=[*text.splitlines(), *notes], values=values, picture=None)


def _require_room(questions: Sequence[str], tokenizer: Any, context: int) -> None:
    """Before any is answered."""
    for number, question in enumerate(questions, 1):
        count = len(chat.ids_of(tokenizer, [{"role": "user", "content": question}]))
        if count >= context:
            raise RecipeMismatch(
                f"text {number} has {count} tokens with the chat's own, and the context holds "
                f"{context}. Shorten it, or build with a larger `model.args.context`."
            )
