"""Pairs of texts, and columns that the `text` loader must not drop."""

import pytest
import torch
import transformers

from tests.worker.hub_models import SIZES, save_bert_vocabulary
from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.language import Language
from toolchain.worker.data.text import Text
from toolchain.worker.tasks.text_classification import build

PAIRS = "text,text_pair\nw1 w2,w3 w4 w5\nw1 w2 w3 w4 w5 w6 w7,w8 w9 w1 w2 w3 w4\n"


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reranker")
    torch.manual_seed(0)
    config = transformers.BertConfig(**SIZES, num_labels=1)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    return save_bert_vocabulary(folder)


@pytest.fixture
def load(tmp_path, reranker):
    def load(content, name="a.csv", task="text-classification", repository=reranker, **args):
        (tmp_path / name).write_text(content)
        loader = Language if task == "text-generation" else Text
        return loader(tmp_path, repository=repository, task=task, tokens=12, glob=name, **args)

    return load


def test_pairs_score_as_in_transformers(load, reranker):
    data, ours = load(PAIRS), build(reranker)
    tokenizer = transformers.AutoTokenizer.from_pretrained(reranker)
    for index, row in enumerate(PAIRS.splitlines()[1:]):
        encoded = tokenizer(*row.split(","), truncation=True, max_length=12, return_tensors="pt")
        wanted, (inputs, _) = ours.hub(**encoded).logits, data[index]
        torch.testing.assert_close(ours(*inputs)["logits"], wanted)
        assert not torch.allclose(ours(*inputs[:2])["logits"], wanted, atol=1e-3)
    assert [data.is_truncated(it) for it in (0, 1)] == [False, True]
    assert data.app_preprocessing["inputs"] == ["input_ids", "attention_mask", "token_type_ids"]


def test_a_tokenizer_without_types_gives_two_inputs(load, tmp_path_factory):
    transformers.DistilBertConfig().save_pretrained(folder := tmp_path_factory.mktemp("distil"))
    save_bert_vocabulary(folder, model_input_names=["input_ids", "attention_mask"])
    (ids, mask), _ = load(PAIRS, repository=folder)[0]
    assert (int(mask.sum()), int((ids == 3).sum())) == (8, 2)


def test_single_texts_keep_two_inputs(load):
    for data in (load("text,text_pair\nw1,\n"), load(PAIRS, ignore_columns=["text_pair"])):
        assert len(data[0][0]) == 2 and "pairs" not in data.app_preprocessing


def test_one_score_has_numbers_for_labels(load):
    data = load("text,text_pair,label\nw1,w2,1\nw1,w3,0.25\n")
    assert [label for _, label in data] == [1.0, 0.25]


@pytest.mark.parametrize(
    ("content", "name", "task", "message"),
    [
        ("text,text_pair\nw1,w2\nw3,\n", "a.csv", "text-classification", "a.csv:3 has no `text_p"),
        ("text,text_pair\n,w2\n", "a.csv", "text-classification", "line 2: the `text_pair` has no"),
        (PAIRS, "a.txt", "text-classification", "a table's header"),
        (PAIRS, "a.csv", "text-generation", "reads one text"),
        ('{"text": "w1", "text_pair": ["w2"]}', "a.jsonl", "feature-extraction", "not a string"),
    ],
)
def test_half_a_pair_is_refused(load, content, name, task, message):
    with pytest.raises(InputError, match=message):
        load(content, name, task)


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        *((it, "w2") for it in ("sentence3", "Text B", "context", "query", "token_type_ids")),
        ("Antwort", "Das steht im Buch."),
        ("right", "今天的天气非常好啊"),
    ],
)
def test_a_column_like_an_input_is_not_dropped_unasked(load, column, cell):
    tables = {"a.csv": f"text,{column}\nw1,{cell}\n"}
    tables["a.jsonl"] = f'{{"text": "w1", "{column}": "{cell}"}}'
    for name, content in tables.items():
        with pytest.raises(RecipeMismatch, match=f"the column '{column}' looks like an input"):
            load(content, name)
        assert len(load(content, name, ignore_columns=[column])) == 1


def test_bookkeeping_columns_are_no_inputs(load):
    header = ",text_id,text,label_text,notes,created,stars,context"
    assert len(load(f"{header}\n0,a7,w1,not very good,seen twice by now,3 May 2020,4,\n")) == 1
