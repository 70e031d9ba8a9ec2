"""Chats: how the `text` loader reads them, and what an app is told of the template."""

import csv
import io
import json

import pytest
import transformers

from tests.phone.chat_repository import TEMPLATE, messages_of, new_tokenizer
from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.language import Language
from toolchain.worker.models import chat

CHAT = messages_of("Be brief", "Who, me?", 'Yes, "you".\nAnd I.')


@pytest.fixture(scope="module")
def tokenizer():
    return new_tokenizer()


@pytest.fixture
def load(tmp_path, tokenizer):
    def load(name, content, template=TEMPLATE):
        (own := new_tokenizer()).chat_template = template
        for part in (own, transformers.LlamaConfig()):
            part.save_pretrained(tmp_path / "net")
        (tmp_path / name).write_text(content)
        options = {"task": "text-generation", "tokens": 99, "glob": name}
        return Language(tmp_path, repository=tmp_path / "net", **options)

    return load


def as_a_table(*rows):
    csv.writer(table := io.StringIO()).writerows(rows)
    return table.getvalue()


SHARE_GPT = [
    {"from": role, "value": it["content"]}
    for role, it in zip(("system", "human", "gpt"), CHAT, strict=True)
]
IN_PARTS = [it | {"content": [{"type": "text", "text": it["content"]}]} for it in CHAT]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", json.dumps({"messages": CHAT})),
        ("a.jsonl", "\ufeff\n" + json.dumps({"id": 1, "Conversations": SHARE_GPT}) + "\r\n"),
        ("a.jsonl", json.dumps({"messages": IN_PARTS})),
        ("a.csv", as_a_table(["id", "messages"], [1, json.dumps(CHAT)])),
        ("a.csv", as_a_table(["messages"], [repr(CHAT)])),
    ],
)
def test_each_way_to_save_a_chat_gives_the_templates_tokens(load, tokenizer, name, content):
    (((tokens, question), _),) = load(name, content)
    assert tokens[0].tolist() == tokenizer.apply_chat_template(CHAT, return_dict=False)
    assert tokens[0].tolist().count(tokenizer.bos_token_id) == 1
    assert tokenizer.decode(tokens[0, question:]).startswith("Yes")


@pytest.mark.parametrize(
    ("messages", "said"),
    [
        ("Hi", "not a list"),
        ([{"role": "user"}], "line 1, message 1: it needs a `role`"),
        ([CHAT[1], {"role": "critic", "content": "No"}], "message 2: the role 'critic'"),
        ([{"role": "user", "content": [{"type": "image"}]}], "text as its `content`"),
    ],
)
def test_a_faulty_chat_is_named(load, messages, said):
    with pytest.raises(InputError, match=said):
        load("a.jsonl", json.dumps({"messages": messages}))


def test_chats_need_a_template(load):
    with pytest.raises(RecipeMismatch, match="no chat template"):
        load("a.jsonl", json.dumps({"messages": CHAT}), template=None)


def test_a_template_gets_the_same_date_on_any_day(load, tokenizer):
    template = "{{ strftime_now('%d %b %Y') }}" + TEMPLATE
    (((tokens, _), _),) = load("a.jsonl", json.dumps({"messages": CHAT}), template)
    assert tokenizer.decode(tokens[0]).startswith("01 Jan 2025")


def test_an_app_can_write_a_chat_from_the_pieces(tokenizer):
    decoding = chat.decoding_of(tokenizer, [tokenizer.eos_token_id])
    assert (decoding["stop_tokens"], decoding["num_bos"]) == (["</s>", "<|end|>"], 1)
    pieces = decoding["chat"]
    rest = "a{after_question}b{after_answer}c{after_question}".format(**pieces)
    for system, start in ((None, pieces["start"]), ("S", "S".join(pieces["around_system"]))):
        assert start + rest == chat.rendered(tokenizer, messages_of(system, "a", "b", "c"))
