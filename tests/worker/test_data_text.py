"""The `text` loader, on tiny repositories."""

import csv
import json
import re
import unicodedata

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

from toolchain.worker.core.errors import InputError, RecipeMismatch  # noqa: E402
from toolchain.worker.data.class_names import ClassNames  # noqa: E402
from toolchain.worker.data.language import Language  # noqa: E402
from toolchain.worker.data.listing import File  # noqa: E402
from toolchain.worker.data.records import Column, read_records  # noqa: E402
from toolchain.worker.data.text import Text  # noqa: E402

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "good", "bad", "film", ",", "café"]
CLEAN = [([2, 4, 7, 6, 3, 1], 1), ([2, 5, 3, 1, 1, 1], 0)]


def write_repository(folder, config, template="$A", **options):
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single=template, special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **options).save_pretrained(folder)
    config.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    config = transformers.BertConfig(
        max_position_embeddings=16, id2label={0: "NEGATIVE", 1: "POSITIVE"}
    )
    folder = tmp_path_factory.mktemp("encoder")
    return write_repository(folder, config, "[CLS] $A [SEP]", pad_token="[PAD]")


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    config = transformers.GPT2Config(n_positions=16)
    return write_repository(tmp_path_factory.mktemp("decoder"), config, eos_token="[SEP]")


@pytest.fixture
def load(tmp_path, encoder):
    def load(name, content, repository=encoder, task="text-classification", tokens=6, **args):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        loader = Language if task == "text-generation" else Text
        return loader(tmp_path, repository=repository, task=task, tokens=tokens, **args)

    return load


def items(data):
    return [(inputs[0][0].tolist(), label) for inputs, label in data]


def test_items_are_padded_and_truncated(load):
    data = load("a.txt", "good\r\n\r\nbad bad bad bad\nfilm film\u2028film film film")
    assert [data.sample_id(it) for it in range(len(data))] == ["a.txt:1", "a.txt:3", "a.txt:4"]
    assert [data.is_truncated(it) for it in range(3)] == [False, False, True]
    (ids, mask), label = data[0]
    assert (ids.dtype, mask.dtype, label) == (torch.int64, torch.int64, None)
    assert (ids.tolist(), mask.tolist()) == ([[2, 4, 3, 1, 1, 1]], [[1, 1, 1, 0, 0, 0]])
    assert items(data)[2] == ([2, 6, 6, 6, 6, 3], None)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n"good, film",POSITIVE\nbad,NEGATIVE\n'),
        ("a.CSV", '\ufeff"Text","LABEL"\r\n"good, film",1\r\n\r\n,\r\nbad,0.0'),
        ("a.csv", "sep=;\ntext;label\ngood, film;positive\nbad;0,0\n"),
        ("a.csv", 'Reviews,,\n\n,label, text\n0, Positive , "good, film"\n1,0,bad\n'),
        ("a.csv", 'text,label,,\n"good, film",1,,\n\ufefftext,label,,\nbad,0\n'),
        ("a.csv", '```csv\ntext,label\n"good, film",1\nbad,0\n```\n'),
        ("a.csv", 'text,label\n"good, film",1.00E+00\nbad,0E+00\n'),
        ("a.tsv", "text\tlabel\rgood, film\t1\t\rbad\t0\t\r"),
        ("a.jsonl", '{"text": "good, film", "label": 1}\n\n{"Label": "negative", "text": "bad"}'),
    ],
)
def test_ways_to_save_a_table_agree(load, name, content):
    assert items(load(name, content)) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\ngood, film,1\nbad,0", "a.csv, line 2: the row has 3 cells"),
        ("a.csv", "label,text\n1,good\n0,bad,", "line 3: the row has 3 cells"),
        ("a.csv", "text,\ngood, film", "line 2: the row has 2 cells"),
        ("a.tsv", "text\ngood\t1", "line 2: the row has 2 cells"),
        ("a.csv", "Text\n\ntext,label\ngood,1", "line 3: the row has 2 cells"),
        ("a.csv", 'text\n"good, film",1', "line 2: a quote is stray"),
        ("a.csv", "text,label\ngood\nfilm,1", "line 2: the row has 1 cells, not 2"),
        ("a.tsv", 'text\tlabel\n"good\t1\nfilm\nbad"\t0', "line 3: the row has 1 cells"),
        ("a.csv", 'text,label\n"good,1\nbad,0', "line 2: a quote is stray or never closed"),
        ("a.csv", 'text,label\n"good" film,1', "line 2: a quote is stray"),
        ("a.csv", 'text,label\n"good\nfilm",1\nbad,meh', "line 4: the label 'meh'"),
        ("a.csv", "text,label\nbad,2", "'POSITIVE' (index 1)"),
        ("a.csv", "text,label\nbad,1.000", "is not a class"),
        ("a.csv", "text,label\nbad,1.0400e+00", "is not a class"),
        ("a.csv", "text,label\nbad,0\ngood,", "line 3: the text has no label"),
        ("a.csv", "text,label\n,0", "line 2: the label has no text"),
        ("a.csv", "text,Text\ngood,bad", "`text` is named twice"),
        ("a.csv", "good,1", "no header row names `text`"),
        ("a.csv", "text\ngood".encode("utf-16"), 'Save the file as "CSV UTF-8"'),
        ("a.txt", "good".encode("utf-16-le"), 'Save the file as "UTF-8"'),
        ("a.txt", "good\ncafé".encode("cp1252"), "line 2: byte 0xe9"),
        ("a.txt", "text\tlabel\ngood\t1", "Rename the file"),
        ("a.txt", "source\ttext\nweb\tgood", "line 1: this is a table's header"),
        ("a.txt", "\nID,Text\n7,good", "line 2: this is a table's header"),
        ("a.txt", "\n \n", "holds no text"),
        ("a.jsonl", '{"text": "good"}\n{"text"', "line 2: this is not JSON"),
        ("a.jsonl", '["good"]', "not a JSON object"),
        ("a.jsonl", '{"body": "good"}', "no `text` among ['body']"),
        ("a.jsonl", '{"text": ["good"]}', "not a string"),
        ("a.jsonl", r'{"text": "\ud83d"}', "half of a character"),
    ],
)
def test_unclear_input_names_its_cause(load, name, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(name, content)


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.tsv", 'text\tn\n"Up" is fun\t1\n5" wide\t2\n', ['"Up" is fun', '5" wide']),
        ("a.tsv", 'text\tn\n"Oh\t1\nwell\t2\n\nno."\t3\n', ['"Oh', "well", 'no."']),
        ("a.tsv", 'text\tn\n"a ""b"""\t1\n"c" d\t2\n', ['a "b"', '"c" d']),
        ("a.tsv", 'text\tn\n"two\nlines"\t1\n"a\ttab"\t2\n', ["two\nlines", "a\ttab"]),
        ("a.tsv", 'n\ttext\t\n1\t"Oh\n2\tno."\t\n3\t"a\nb"', ['"Oh', 'no."', "a\nb"]),
        ("a.tsv", 'n\ttext\tm\n1\t"a\n\tb"\t2\n3\t"never closed\t4', ["a\n\tb", '"never closed']),
        ("a.tsv", 'text\n"Up" is fun, too\n"a\nb"\n', ['"Up" is fun, too', "a\nb"]),
        ("a.csv", 'text\nslow, dull; long\n"a, b"\n"c\nd"\n', ["slow, dull; long", "a, b", "c\nd"]),
        ("a.csv", "sep=;\ntext\nslow, dull\n", ["slow, dull"]),
        ("a.csv", "text\nfax\ntext\npost\n", ["fax", "text", "post"]),
        ("a.csv", "text,,\nfax,,\ntext,,\n", ["fax", "text"]),
    ],
)
def test_texts_come_out_as_they_were_written(tmp_path, name, content, texts):
    (tmp_path / name).write_text(content)
    records = read_records(File(name, str(tmp_path / name)), [Column(("text",))])
    assert [it.values[0] for it in records] == texts


def test_a_first_line_that_mentions_text_is_a_sample(load):
    assert len(load("a.txt", "call, text, email\ntext")) == 2


def test_only_classification_reads_labels(load):
    data = load("a.csv", "text,label\nbad,anything", task="feature-extraction")
    assert items(data) == [(CLEAN[1][0], None)]


def test_the_text_is_not_normalized(load):
    data = load("a.txt", "café\n" + unicodedata.normalize("NFD", "café"))
    assert [ids[1] for ids, _ in items(data)] == [WORDS.index("café"), WORDS.index("[UNK]")]


def test_a_name_that_is_another_index_is_refused():
    classes = ClassNames({0: "1", 1: "2", 2: "Café", 3: "us", 4: "US"})
    assert [classes.index(it, "") for it in ("#1", "CAFE\u0301", "US", "0")] == [1, 2, 4, 0]
    for label in ("1", "1.0", "Us"):
        with pytest.raises(InputError, match="could mean"):
            classes.index(label, "")


def test_generation_is_not_padded_and_needs_two_tokens(load, decoder):
    data = load("a.txt", "good\nbad film\nbad bad bad bad", decoder, "text-generation", tokens=3)
    assert items(data) == [([5, 6], None), ([5, 5, 5], None)]
    assert (len(data[0][0]), data.sample_id(0), data.is_truncated(1)) == (1, "a.txt:2", True)


def test_a_tokenizer_without_padding_pads_with_its_end_token(load, decoder):
    (ids, mask), _ = load("a.txt", "good", decoder, tokens=3)[0]
    assert (ids.tolist(), mask.tolist()) == ([[4, 3, 3]], [[1, 0, 0]])


def test_padding_goes_on_the_tokenizers_side(load, tmp_path_factory):
    folder = tmp_path_factory.mktemp("left")
    write_repository(folder, transformers.GPT2Config(), pad_token="[PAD]", padding_side="left")
    (ids, mask), _ = load("a.txt", "good", folder, tokens=3)[0]
    assert (ids.tolist(), mask.tolist()) == ([[1, 1, 4]], [[0, 0, 1]])


def test_tokens_have_to_fit_the_model(load, encoder, decoder, tmp_path_factory):
    config = transformers.RobertaConfig(max_position_embeddings=18)
    roberta = write_repository(tmp_path_factory.mktemp("roberta"), config)
    for repository in (encoder, decoder, roberta):
        assert load("a.txt", "good", repository, tokens=16)[0][0][0].shape == (1, 16)
        with pytest.raises(RecipeMismatch, match="at most 16"):
            load("a.txt", "good", repository, tokens=17)
    with pytest.raises(RecipeMismatch, match="no room for text"):
        load("a.txt", "good", tokens=2)


TEXTS = st.text("ab é,;|\t\"'\n\u2028", min_size=1).map(str.strip).filter(bool)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(TEXTS, min_size=1, max_size=5), st.sampled_from(",;\t|"), st.booleans())
def test_any_text_survives_a_table(tmp_path_factory, texts, delimiter, has_mark):
    folder = tmp_path_factory.mktemp("table")
    with (folder / "a.csv").open("w", encoding="utf-8-sig" if has_mark else "utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    (folder / "a.jsonl").write_text("\n".join(json.dumps({"text": it}) for it in texts))
    for name in ("a.csv", "a.jsonl"):
        records = read_records(File(name, str(folder / name)), [Column(("text",))])
        assert [it.values[0] for it in records] == texts
