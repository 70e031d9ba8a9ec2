"""The figures against plain Python that shares no code with them."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from toolchain.worker.metrics import scores as metrics
from toolchain.worker.metrics.totals import Totals
from toolchain.worker.process.leaks import steady_growth
from toolchain.worker.stages.draw import draw_indices

quick = settings(derandomize=True, deadline=None, max_examples=30, database=None)
seeds = st.integers(0, 2**32)


@quick
@given(seeds)
def test_top1_and_top5(seed):
    torch.manual_seed(seed)
    logits, labels = torch.randint(0, 6, (30, 1, 12)).float(), torch.randint(0, 12, (30,)).tolist()
    rows = [
        metrics.score({"0": row}, label, None) for row, label in zip(logits, labels, strict=True)
    ]
    places = [
        sorted(range(12), key=lambda index: -row[0][index]).index(label)
        for row, label in zip(logits.tolist(), labels, strict=True)
    ]
    expected = {f"top{k}": 100 * sum(place < k for place in places) / 30 for k in (1, 5)}
    assert Totals(rows).metrics == pytest.approx(expected, abs=1e-3)


@quick
@given(seeds)
def test_miou_pools_pixels_and_skips_255(seed):
    torch.manual_seed(seed)
    logits, masks = torch.randn(3, 1, 6, 5, 7), torch.randint(0, 5, (3, 5, 7))
    logits[:, :, 5] = -9  # a class that neither side has does not count
    masks[masks == 4] = 255
    rows = [metrics.score({"0": row}, mask, None) for row, mask in zip(logits, masks, strict=True)]
    guesses, truths = logits.argmax(2).flatten().tolist(), masks.flatten().tolist()
    counted = [pixel for pixel, truth in enumerate(truths) if truth != 255]
    ious = []
    for label in range(6):
        guessed, true = ({it for it in counted if side[it] == label} for side in (guesses, truths))
        ious += [len(guessed & true) / len(guessed | true)] if guessed | true else []
    assert Totals(rows).metrics["miou"] == pytest.approx(100 * sum(ious) / len(ious), abs=1e-3)


def test_a_label_that_the_model_cannot_give_is_named_and_leaves_no_metric():
    rows = [metrics.score({"0": torch.zeros(1, 10)}, label, None) for label in (0, 10)]
    assert "label is 10" in rows[1]["stray"][0] and Totals(rows).metrics == {}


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
