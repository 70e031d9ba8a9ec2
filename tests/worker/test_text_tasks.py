"""Taggers, readers, rerankers, T5 and CTC models: their samples, metrics and modules."""

import json
import re
import shutil

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torchmetrics.functional import spearman_corrcoef
from torchmetrics.functional.text import squad

from tests.worker.hub_models import SIZES, WORDS, write_json
from toolchain.worker.answering.preparing import Prepared
from toolchain.worker.answering.wording import worded
from toolchain.worker.core.errors import InputError
from toolchain.worker.data.questions import Questions
from toolchain.worker.data.tagged_text import TaggedText
from toolchain.worker.data.text import Text
from toolchain.worker.graph.output_kinds import OutputKind
from toolchain.worker.measure.closeness import Tally
from toolchain.worker.measure.views import View
from toolchain.worker.metrics.base import Answer
from toolchain.worker.metrics.characters import ChrF
from toolchain.worker.metrics.entities import EntityF1, entities_in
from toolchain.worker.metrics.ranks import RankCorrelation
from toolchain.worker.metrics.regret import Regret
from toolchain.worker.metrics.spans import AnswerF1, ExactMatch
from toolchain.worker.models.assets import assets_of
from toolchain.worker.models.task import PLAINLY, About, Task
from toolchain.worker.passes.accuracy.yardstick import Yardstick
from toolchain.worker.tasks import text2text_generation
from toolchain.worker.tasks.scoring import Hearing

quick = settings(derandomize=True, deadline=None, max_examples=30, database=None)
TAGS = ["O", "B-PER", "I-PER", "B-LOC"]
TAGGER = Task(None, About(labels=TAGS), PLAINLY | {"mask": 1})


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    (repository / "vocab.txt").write_text("\n".join([*WORDS, "##x"]))
    config = transformers.BertConfig(
        **SIZES, id2label=dict(enumerate(TAGS)), architectures=["BertForTokenClassification"]
    )
    config.save_pretrained(repository)

    def loaded(kind, name, text, task="", tokens=8):
        ((root := tmp_path_factory.mktemp("data")) / name).write_text(text)
        return kind(root, repository=repository, task=task, tokens=tokens)

    return loaded


def figure(metric, answers):
    return metric.result(metric.gathered([*map(metric.observe, answers)]))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.jsonl",
            '{"tokens": ["w1x", "w2", "w3"], "ner_tags": [1, 2, 0], "pos_tags": [7, 7, 7]}',
        ),
        (
            "a.jsonl",
            '{"text": "w1x w2 w3", "tokens": ["w1x", "w2", "w3"], "tags": ["B-PER", "I-PER", "O"]}',
        ),
        ("a.csv", "tokens,tags\nw1x w2 w3,B-PER I-PER O"),
        ("a.csv", """tokens,tags\n"['w1x', 'w2', 'w3']","['B-PER', 'I-PER', 'O']\""""),
        ("a.csv", "tokens,tags\n['w1x' 'w2' 'w3'],[1 2 0]"),
        ("a.conll", "-DOCSTART- -X- O\n\nw1x NNP B-PER\nw2\tNNP\tI-PER\nw3 . O\n\n"),
    ],
)
def test_a_words_tag_goes_to_its_first_token(load, name, text):
    (ids, mask), label = load(TaggedText, name, text)[0]
    assert ids.tolist() == [[2, 6, 15, 7, 8, 3, 0, 0]] and int(mask.sum()) == 6
    assert label.tolist() == [-100, 1, -100, 2, 0, -100, -100, -100]


@pytest.mark.parametrize(("name", "text"), [("a.txt", "w1x w2"), ("a.csv", "text\nw1x w2")])
def test_a_tagger_takes_plain_text(load, name, text):
    (ids, _), label = load(TaggedText, name, text)[0]
    assert ids[0, :5].tolist() == [2, 6, 15, 7, 3] and label is None


@pytest.mark.parametrize(
    ("kind", "task", "name", "text", "message"),
    [
        (
            TaggedText,
            "",
            "a.csv",
            "tokens,tags\nw1,O\nw1 w2,O",
            "a.csv, line 3: there are 2 words and 1 tags",
        ),
        (
            TaggedText,
            "",
            "a.txt",
            "w1 O\nw2 O\nw3 B-ORG",
            "a.txt, line 3: the label 'B-ORG' is not a class",
        ),
        (Questions, "", "a.csv", "question,context\nw1,", "a.csv, line 2: there is no context"),
        (
            Questions,
            "",
            "a.csv",
            "question,context,answer\nw1,w2,w3",
            "a.csv, line 2: the answer 'w3' is not in",
        ),
        (
            Questions,
            "",
            "a.csv",
            "question,context\nw1 w1 w1 w1 w1,w2",
            "a.csv, line 2: the question leaves no room",
        ),
        (Questions, "", "a.jsonl", '{"text": "w1"}', "a.jsonl, line 1: there is no `question`"),
        (Text, "text-ranking", "a.txt", "w1", "a.txt:1 has no `text_pair`"),
        (
            Text,
            "text2text-generation",
            "a.csv",
            "text,target\nw1,w2\nw3,",
            "a.csv, line 3: the text has no target",
        ),
    ],
)
def test_a_sample_that_does_not_fit_names_its_line(load, kind, task, name, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(kind, name, text, task)[0]


@pytest.mark.parametrize(
    "answers", ["w3x", ["w3x"], {"text": ["w3x"], "answer_start": [3]}, [{"text": "w3x"}]]
)
def test_only_the_context_is_cut_and_only_it_can_answer(load, answers):
    row = {"title": "A b c", "question": "w1 w1", "context": "w2 w3x w4", "answers": answers}
    data = load(Questions, "a.jsonl", f"{json.dumps(row)}\n{json.dumps(row | {'answers': 'w4'})}")
    (ids, _, types), label = data[0]
    assert ids.tolist() == [[2, 6, 6, 3, 7, 8, 15, 3]] and types.tolist() == [[0] * 4 + [1] * 4]
    result = torch.tensor([[9.0, 9, 0, 0, 1, 2, 0, 9]]), torch.tensor([[9.0, 9, 0, 0, 0, 1, 2, 9]])
    task = Task(None, read=PLAINLY | {"outputs": 2})
    assert figure(ExactMatch(), [Answer(result, label, result, task)]) == 100
    assert data.is_truncated(1) and data[1][1]["answers"] == []


phrases = st.lists(
    st.sampled_from(["The", "cat,", "a", "Cat", "sat", "mat."]), min_size=1, max_size=4
).map(" ".join)


@quick
@given(phrases, st.lists(phrases, min_size=1, max_size=2))
def test_answers_are_scored_as_in_squad(text, right):
    label = {"context": text, "offsets": [(0, len(text))], "answers": right}
    answer = Answer([torch.ones(1, 1)] * 2, label, None, Task(None, read=PLAINLY | {"outputs": 2}))
    theirs = squad(
        [{"prediction_text": text, "id": "0"}], [{"answers": {"text": right}, "id": "0"}]
    )
    assert figure(AnswerF1(), [answer]) == pytest.approx(float(theirs["f1"]), abs=1e-3)
    assert figure(ExactMatch(), [answer]) == float(theirs["exact_match"])


@pytest.mark.parametrize(
    ("tags", "wanted"),
    [
        ("B-A I-A O I-A", [("A", 0, 1), ("A", 3, 3)]),
        ("B-A B-A I-B", [("A", 0, 0), ("A", 1, 1), ("B", 2, 2)]),
        ("S-A B-A E-A I-A", [("A", 0, 0), ("A", 1, 2), ("A", 3, 3)]),
        ("PER PER O", [("PER", 0, 1)]),
    ],
)
def test_entities(tags, wanted):
    assert entities_in(tags.split()) == wanted


def tagged(*tags):
    return 9 * torch.eye(len(TAGS))[[*tags]][None]


def test_an_entity_counts_only_whole_and_padding_not_at_all():
    inputs = torch.zeros(1, 6), torch.tensor([[1, 1, 1, 1, 1, 0]])
    label, own = torch.tensor([1, -100, 2, 0, 3, 3]), tagged(1, 0, 0, 0, 3, 1)
    assert figure(EntityF1(), [Answer(own, label, own, TAGGER, inputs)]) == 50
    assert figure(Regret(), [Answer(tagged(1, 0, 0, 0, 3, 2), None, own, TAGGER, inputs)]) == 0
    assert figure(Regret(), [Answer(tagged(1, 0, 0, 0, 2, 1), None, own, TAGGER, inputs)]) > 19


def test_an_entity_is_shown_in_whole_words():
    offsets = [None, (0, 2), (2, 3), (4, 8), (8, 9), (10, 14), None]
    given_ = Prepared("", (), text="Ada King, Bath", offsets=offsets)
    found = worded("token-classification", TAGGER, tagged(3, 1, 3, 2, 0, 3, 1), given_).values
    assert [(it["label"], it["text"]) for it in found["entities"]] == [
        ("PER", "Ada King"),
        ("LOC", "Bath"),
    ]


@quick
@given(st.integers(0, 2**32))
def test_rank_correlation_with_ties(seed):
    wanted, got = torch.randint(6, (2, 30), generator=torch.Generator().manual_seed(seed)).float()
    answers = [Answer(one, None, own, Task(None)) for one, own in zip(got, wanted, strict=True)]
    assert figure(RankCorrelation(), answers) == pytest.approx(
        100 * float(spearman_corrcoef(got, wanted)), abs=1e-2
    )


def test_chrf_is_what_sacrebleu_gave():
    pairs = [("Das Haus ist klein.", "Das Haus ist sehr klein."), ("ja bitte", "Ja"), ("", "nein")]
    answers = [Answer(text, target, None, Task(None)) for text, target in pairs]
    assert figure(ChrF(), answers) == pytest.approx(57.82537, abs=1e-4)  # in its version 2.6.0


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("T5", {}),
        ("T5", {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
        ("MT5", {}),
        ("UMT5", {}),
    ],
)
def test_t5_with_a_cache_answers_as_transformers_does(tmp_path, family, options):
    torch.manual_seed(0)
    sizes = {"vocab_size": 90, "d_model": 16, "d_kv": 4, "d_ff": 8, "num_layers": 2, "num_heads": 3}
    config = getattr(transformers, f"{family}Config")(**sizes, **options, decoder_start_token_id=0)
    getattr(transformers, f"{family}ForConditionalGeneration")(config).save_pretrained(tmp_path)
    model = text2text_generation.build(tmp_path, 8, "toolchain.worker.backends.xnnpack.kv_cache")
    torch.testing.assert_close(*model.without_and_with_a_cache(model), atol=1e-4, rtol=1e-4)


def test_silence_does_not_dilute_what_a_ctc_model_loses():
    def lost(silent):
        wanted = 20 * torch.eye(4)[[1, 2, *[0] * silent]][None]
        (got := wanted.clone())[0, 0, 3] = 19.5
        (tally := Tally(kind := OutputKind("logits", blank=0))).add([wanted], [got])
        views = [{"0": View(kind, [it], is_first=True)} for it in (wanted, got)]
        errors = dict(Yardstick(views[:1], "frames", {}, Task(None)).errors(*views))
        return tally.summary()["kl"], float(errors["0 max_kl"].square().sum())

    assert lost(0)[0] > 0.2 and lost(500) == pytest.approx(lost(0), rel=1e-3)
    assert 0.2 * lost(0)[1] == pytest.approx(lost(0)[0], rel=0.01)


def test_a_ctc_models_assets_load_and_decode_without_transformers(tmp_path):
    import tokenizers

    write_json(
        tmp_path,
        "vocab.json",
        {"<pad>": 0, "<s>": 1, "</s>": 2, "<unk>": 3, "|": 4, "A": 5, "L": 6},
    )
    write_json(tmp_path, "preprocessor_config.json", {"sampling_rate": 16000})
    transformers.Wav2Vec2Config().save_pretrained(tmp_path)
    (assets := tmp_path / "assets").mkdir()
    for file in assets_of(tmp_path):
        shutil.copy(file, assets)
    ids = [5, 5, 6, 0, 6, 4, 4, 0, 5]
    assert tokenizers.Tokenizer.from_file(str(assets / "tokenizer.json")).decode(ids) == "ALL A"
    assert transformers.AutoProcessor.from_pretrained(assets).decode(ids) == "ALL A"
    task = Hearing(None, About(tokenizer=assets), PLAINLY | {"blank": 0})
    assert task.text_of(torch.eye(7)[ids][None]) == "ALL A"


def test_texts_that_start_alike_still_show_a_file_that_ignores_them():
    torch.manual_seed(0)
    start, stuck, tally = (
        torch.randn(60, 50_000),
        torch.randn(30, 50_000),
        Tally(OutputKind("logits")),
    )
    for _ in range(3):
        own = torch.randn(30, 50_000)
        tally.add([torch.cat([start, own])[None]], [torch.cat([start, stuck])[None]])
    assert tally.summary()["varying_db"] == pytest.approx(0, abs=0.01)
