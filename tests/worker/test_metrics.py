"""The figures against torchmetrics, and against plain Python where scores tie."""

from pkgutil import resolve_name

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchmetrics.functional import classification, text

from toolchain.catalog.metrics import METRICS
from toolchain.worker.metrics.base import Answer, Metric
from toolchain.worker.metrics.totals import Totals, score
from toolchain.worker.models.task import Task
from toolchain.worker.process.leaks import steady_growth
from toolchain.worker.stages.draw import draw_indices

quick = settings(derandomize=True, deadline=None, max_examples=30, database=None)
seeds = st.integers(0, 2**32)
texts = st.lists(st.sampled_from(["a", "bee", "sea", "dee"]), min_size=1, max_size=9).map(" ".join)


def totals(results, labels, metrics=None, chosen=None):
    """Every metric gets every answer, and has to keep to its own kind."""
    metrics = metrics or {name: resolve_name(it.worker)() for name, it in METRICS.items()}
    answers = (Answer(it, label, it, Task(None)) for it, label in zip(results, labels, strict=True))
    return Totals(metrics, [score(metrics, it) for it in answers], chosen)


@quick
@given(seeds)
def test_top1_and_top5(seed):
    torch.manual_seed(seed)
    logits, labels = torch.randint(0, 6, (30, 1, 12)).float(), torch.randint(0, 12, (30,)).tolist()
    places = [
        sorted(range(12), key=lambda index: -row[0][index]).index(label)
        for row, label in zip(logits.tolist(), labels, strict=True)
    ]
    expected = {f"top{k}": 100 * sum(place < k for place in places) / 30 for k in (1, 5)}
    assert totals(logits, labels).figures == pytest.approx(expected, abs=1e-3)
    untied = logits + torch.rand(logits.shape)
    for k in (1, 5):
        theirs = classification.multiclass_accuracy(
            untied[:, 0], torch.tensor(labels), 12, "micro", top_k=k
        )
        assert totals(untied, labels).figures[f"top{k}"] == pytest.approx(
            100 * float(theirs), abs=1e-3
        )


@quick
@given(seeds)
def test_miou_pools_pixels_and_skips_255(seed):
    torch.manual_seed(seed)
    logits, masks = torch.randn(3, 1, 6, 5, 7), torch.randint(0, 5, (3, 5, 7))
    logits[:, :, 5] = -9  # a class that neither side has does not count
    masks[masks == 4] = 255
    theirs = classification.multiclass_jaccard_index(logits[:, 0], masks, 6, ignore_index=255)
    assert totals(logits, masks).figures == pytest.approx({"miou": 100 * float(theirs)}, abs=1e-3)


@quick
@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=5))
def test_the_word_error_rate_pools_words(pairs):
    written, said = map(list, zip(*pairs, strict=True))
    errors, found = 100 * float(text.word_error_rate(written, said)), totals(written, said)
    expected = {"word_accuracy": 100 - errors, "wer": errors}
    expected |= {"words_as_float": 100, "wer_against_float": 0}
    figures = {name: it for name, it in found.figures.items() if not name.startswith("chrf")}
    assert figures == pytest.approx(expected, abs=1e-3)


@quick
@given(seeds)
def test_perplexity_pools_tokens(seed):
    logits, ids = torch.randn(4, 9, 7, generator=torch.manual_seed(seed)), torch.randint(7, (4, 9))
    chances = logits.log_softmax(-1).gather(2, ids[..., None])
    found = totals([{"log_probability": it} for it in chances], [None] * 4)
    assert found.figures == pytest.approx(
        {"perplexity": float(text.perplexity(logits, ids))}, abs=1e-3
    )


def test_a_label_that_the_model_cannot_give_is_named_and_leaves_no_metric():
    found = totals(torch.zeros(2, 1, 10), (0, 10))
    assert "label is 10" in found.unfit["top1"] and (found.figures, found.gated) == ({}, None)


def test_no_other_metric_stands_in_for_a_chosen_one():
    logits = torch.zeros(2, 1, 10)
    assert [totals(logits, (0, 1), chosen=it).gated for it in ("top5", "miou")] == ["top5", None]


def test_more_errors_are_a_drop():
    right, wrong = (totals([it] * 9, ["a b"] * 9, chosen="wer") for it in ("a b", "a c"))
    assert wrong.interval_of_the_drop(right) == [50, 50]


def test_eight_samples_that_agree_leave_a_large_drop_open():
    found = totals(torch.zeros(8, 1, 10), [0] * 8)
    assert found.interval_of_the_drop(found)[1] > 20


def test_a_metric_need_not_be_a_mean():
    class Longest(Metric):
        def observe(self, answer):
            return answer.result

        def result(self, seen):
            return max(map(len, seen))

    scores = totals([[0], [0, 0, 0], [0, 0]], [None] * 3, {"longest": Longest()}).scores()
    assert (scores["metrics"], scores["intervals"]) == ({"longest": 3}, {"longest": [1, 3]})


@quick
@given(seeds, st.integers(1, 300), st.integers(1, 400))
def test_a_draw_has_no_repeats_and_a_longer_one_extends_it(seed, available, wanted):
    drawn = draw_indices(seed, available, wanted)
    assert len(set(drawn) & set(range(available))) == len(drawn) == min(available, wanted)
    assert draw_indices(seed, available, wanted + 5)[: len(drawn)] == drawn


def test_each_seed_draws_its_own_samples():
    assert len({tuple(draw_indices(seed, 1449, 5)) for seed in range(20)}) == 20


@quick
@given(st.integers(30, 2000), st.integers(2**20, 2**25), st.floats(0, 0.6))
def test_growth_is_steady_only_if_it_lasts(count, rate, share):
    assert steady_growth([rate * n for n in range(count)]) == rate
    assert steady_growth([rate * min(n, int(count * share)) for n in range(count)]) is None
    assert steady_growth([rate * (n % 3) for n in range(count)]) is None
