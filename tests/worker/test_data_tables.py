"""Tables as common data sets have them: their headers, and Parquet as pyarrow writes it."""

import json
import re

import pyarrow
import pytest
from pyarrow import parquet

from tests.worker.test_data_text import CLEAN, decoder, encoder, items, load  # noqa: F401
from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.chats import holds_chats, read_chats
from toolchain.worker.data.columns import Choice
from toolchain.worker.data.listing import File
from toolchain.worker.data.tagged_text import TaggedText
from toolchain.worker.models.tokenizing import Tokenizing

# ruff: noqa: F811
TEXTS = ["good, film", "bad"]


def stored(columns, features=None, **options):
    table, sink = pyarrow.table(columns), pyarrow.BufferOutputStream()
    said = {"huggingface": json.dumps({"info": {"features": features}})} if features else {}
    parquet.write_table(table.replace_schema_metadata(said), sink, **options)
    return sink.getvalue().to_pybytes()


def classes(*names):
    return {"names": names, "_type": "ClassLabel"}


@pytest.mark.parametrize(
    ("header", "args"),
    [
        ("sentence\tlabel", {}),
        ("Review\tlabel", {}),
        ("Tweet Body\tmood", {"columns": {"text": "tweet_body", "label": "mood"}}),
        ("label\ttext", {"columns": {"text": "label", "label": "text"}}),
    ],
)
def test_other_headers(load, header, args):
    assert items(load("a.tsv", f"{header}\ngood, film\t1\nbad\t0", **args)) == CLEAN


@pytest.mark.parametrize(
    ("header", "args"),
    [
        ("sentence2,sentence1", {}),
        ("hypothesis,premise", {}),
        ("sentence,question", {"columns": {"text": "question", "text_pair": "sentence"}}),
    ],
)
def test_other_headers_of_pairs(load, header, args):
    expected = items(load("a.csv", "text,text_pair\ngood,bad"))
    assert items(load("a.csv", f"{header}\nbad,good", **args)) == expected


def test_an_embedder_gets_two_sentences_one_by_one(load):
    data = load("a.csv", "sentence1,sentence2,score\nbad,good,0.2", task="feature-extraction")
    found = {data.sample_id(at): ids[1] for at, (ids, _) in enumerate(items(data))}
    assert found == {"a.csv:2": 5, "a.csv:2b": 4} and "pairs" not in data.app_preprocessing


@pytest.mark.parametrize(
    ("name", "content", "columns", "message"),
    [
        ("a.csv", "body,label\nbad,0", {}, "as in `data.args.columns: {text: ...}`"),
        ("a.csv", "text,label\nbad,0", {"label": "mood"}, "names `text` and `mood`"),
        ("a.csv", "text\nbad", {"question": "text"}, "this task reads only text, text_pair"),
        ("a.csv", "question,sentence\nbad,good", {}, "'question' looks like an input"),
        ("a.txt", "sentence\tlabel\nbad\t0", {}, "this is a table's header"),
        ("a.txt", "id,body\n7,bad", {"text": "body"}, "this is a table's header"),
        ("a.parquet", stored({"body": TEXTS}), {}, "no `text` among ['body']"),
        ("a.parquet", stored({"text": [b"bad"]}), {}, "`text` is not a string"),
        ("a.parquet", stored({"text": TEXTS})[:-20], {}, "a.parquet: cannot be read"),
        ("a.parquet", "version https://git-lfs", {}, "run `git lfs pull`"),
    ],
    ids=lambda it: "parquet" if isinstance(it, bytes) else None,
)
def test_an_unclear_table_names_its_cause(load, name, content, columns, message):
    with pytest.raises((InputError, RecipeMismatch), match=re.escape(message)):
        load(name, content, columns=columns)


@pytest.mark.parametrize(
    "content",
    [
        stored({"sentence": TEXTS, "label": [1, 0], "idx": [0, 1]}),
        stored({"text": TEXTS, "label": [1.0, 0.0], "photo": [b"\xff", None]}, compression="zstd"),
        stored({"text": TEXTS, "label": pyarrow.array(["positive", "0"]).dictionary_encode()}),
        stored({"text": [TEXTS[0], None, TEXTS[1]], "label": [1, None, 0]}, row_group_size=1),
        stored({"text": TEXTS, "label": [1, 0]}, {"label": classes("neg", "pos")}),
        stored({"text": TEXTS, "label": [0, 1]}, {"label": classes("positive", "negative")}),
    ],
    ids=range(6),
)
def test_ways_to_store_parquet_agree(load, content):
    assert items(load("a.parquet", content)) == CLEAN


def test_a_test_set_of_the_hub_has_no_labels(load):
    content = stored({"text": TEXTS, "label": [-1, -1]}, {"label": classes("neg", "pos")})
    assert [label for _, label in items(load("a.parquet", content))] == [None, None]


@pytest.mark.parametrize("listed", [lambda it: {"feature": it, "_type": "List"}, lambda it: [it]])
def test_tags_are_numbered_as_the_model_numbers_them(tmp_path, encoder, listed):
    features = {"ner_tags": listed(classes("POSITIVE", "NEGATIVE"))}
    content = stored({"tokens": [["good", "bad"]], "ner_tags": [[0, 1]]}, features)
    (tmp_path / "a.parquet").write_bytes(content)
    data = TaggedText(tmp_path, repository=encoder, task="token-classification", tokens=4)
    assert data[0][1].tolist() == [-100, 1, 0, -100]


@pytest.mark.parametrize(("column", "named"), [("messages", {}), ("talk", {"messages": "talk"})])
def test_chats_in_parquet(tmp_path, column, named):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "é"}]
    (tmp_path / "a.parquet").write_bytes(stored({column: [chat]}))
    file, choice = File("a.parquet", str(tmp_path / "a.parquet")), Choice(named, ())
    assert holds_chats(file, choice) and read_chats(file, choice) == [(1, chat)]


def test_a_corpus_is_not_encoded_to_be_listed(load, decoder, monkeypatch):
    encoded, ids = [], Tokenizing.ids
    monkeypatch.setattr(Tokenizing, "ids", lambda self, it: encoded.append(it) or ids(self, it))
    data = load("a.txt", "good bad film\n" * 50 + "bad", decoder, "text-generation")
    assert (len(data), encoded) == (50, [("bad",)])
