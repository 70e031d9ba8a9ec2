"""Intervals, regret, rare events, scales and cut ranges, against values that are known."""

import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torchao.quantization.pt2e import MinMaxObserver

from toolchain.worker.graph.ranked_rows import ranked_rows
from toolchain.worker.measure.closeness import sqnr_db
from toolchain.worker.measure.peaks import Peaks
from toolchain.worker.measure.rarity import usual_of
from toolchain.worker.measure.reordering import in_the_order_of
from toolchain.worker.measure.scales import Scales, profile_of
from toolchain.worker.metrics import intervals
from toolchain.worker.metrics.base import Answer
from toolchain.worker.metrics.regret import Regret, classes_in
from toolchain.worker.models.task import Task
from toolchain.worker.passes.saturation import cut_ranges_at_saturation

quick = settings(derandomize=True, deadline=None, max_examples=30, database=None)
seeds = st.integers(0, 2**32)


def regret(by_float, result):
    return Regret().observe(Answer(result, None, by_float, Task(None)))


def test_wilsons_interval_has_the_published_values():
    """Newcombe (1998), table II."""
    assert intervals.of_a_share(81, 263) == pytest.approx([25.53, 36.62], abs=0.01)
    assert intervals.of_a_share(0, 20) == pytest.approx([0, 16.11], abs=0.01)


def test_the_interval_of_a_drop_holds_the_true_one():
    draw, held = random.Random(0), 0
    for _ in range(400):
        changes = draw.choices([1, -1, 0], [5, 2, 93], k=200)
        low, high = intervals.of_a_drop_in_a_share(changes.count(1), changes.count(-1), 200)
        held += low <= 3 <= high
    assert 370 <= held < 400


def test_the_interval_of_a_mean_is_that_of_the_normal_law():
    values = torch.randn(400, generator=torch.manual_seed(0))
    low, high = Regret().interval(Regret().gathered([[it, 1] for it in values.tolist()]))
    assert low < values.mean() < high
    assert high - low == pytest.approx(2 * 1.96 * float(values.std()) / 20, rel=0.1)


@quick
@given(seeds, st.booleans(), st.sampled_from([(3, 7), (2, 5, 7), (2, 7, 3, 4)]))
def test_regret_is_the_probability_that_the_files_choice_gives_up(seed, as_chances, shape):
    torch.manual_seed(seed)
    logits, axis = 3 * torch.randn(shape), shape.index(7)
    chances, other = logits.softmax(axis), logits + 2 * torch.randn(shape)
    rows, picks = chances.movedim(axis, -1).reshape(-1, 7), other.argmax(axis).flatten()
    lost = sum(max(row) - row[pick] for row, pick in zip(rows.tolist(), picks, strict=True))
    found = regret(chances if as_chances else logits, other)
    assert found == pytest.approx([100 * lost, len(rows)], abs=1e-3)


def test_places_and_pictures_are_not_taken_for_class_scores():
    scores = torch.randn(1, 34, generator=torch.manual_seed(0))
    assert classes_in(5 * scores, None) == classes_in(scores[..., None, None], None) == 34
    assert not classes_in(100 * scores, None) and classes_in(100 * scores, True) == 34
    assert not classes_in(scores, False)
    assert not classes_in(scores.view(1, 2, 17), True)


def test_a_lone_score_stands_for_two_classes():
    assert regret(torch.tensor([[0.9]]), torch.tensor([[0.4]])) == pytest.approx([80, 1])
    assert regret(torch.tensor([[0.9]]), torch.tensor([[0.6]])) == [0, 1]


@quick
@given(seeds, st.floats(1e-3, 1e3), st.floats(-100, 100), st.sampled_from([1, -1]))
def test_an_event_is_found_at_any_scale_and_offset_and_noise_is_none(seed, scale, offset, sign):
    torch.manual_seed(seed)
    samples = torch.randn(100, 50, dtype=torch.float64)
    samples[::20, 0] = 30 * sign
    samples = (samples + offset) * scale
    ends = [[float(it.min()), float(it.max())] for it in samples]
    usual = usual_of(ends)
    assert [n for n, it in enumerate(ends) if usual.excess(*it) > 1] == list(range(0, 100, 20))
    kept, clipped = (Peaks(usual, are_probabilities=False) for _ in range(2))
    kept.add(samples, samples + 0.5 * scale)
    clipped.add(samples, samples.clamp(usual.low - scale, usual.high + scale))
    assert (kept.count, kept.lost, clipped.lost) == (5, 0, 5)


@quick
@given(seeds, st.integers(0, 2), st.sets(st.integers(0, 5), min_size=1, max_size=5))
def test_a_smaller_part_is_found_in_any_layout_and_none_in_noise(seed, axis, small):
    torch.manual_seed(seed)
    factors = torch.tensor([1.0 if it in small else 300.0 for it in range(6)])
    mixed, even = Scales(), Scales()
    for tensor in torch.randn(20, 6, 6, 6):
        mixed.add(profile_of((tensor * factors).movedim(-1, axis)))
        even.add(profile_of(tensor))
    assert mixed.parts(8) == {axis: [sorted({*range(6)} - small), sorted(small)]}
    assert even.parts(8) == {}


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (torch.relu, [0, 9]),
        (nn.functional.relu6, [0, 6]),
        (lambda x: x.clamp(max=2), [-20, 2]),
        (lambda x: x.relu() + x.clamp(-1, 1), [-1, 9]),
        (lambda x: x.relu() + x, [-20, 9]),
    ],
)
def test_a_range_is_cut_to_what_its_readers_let_through(after, expected):
    module = torch.export.export(Applies(after), (torch.ones(2),)).module()
    (source,) = (it for it in module.graph.nodes if it.target == torch.ops.aten.neg.default)
    module.activation_post_process_0 = observer = MinMaxObserver()
    with module.graph.inserting_after(source):
        call = module.graph.call_module("activation_post_process_0", (source,))
    source.replace_all_uses_with(call, lambda user: user is not call)
    observer(torch.tensor([-20.0, 9.0]))
    cut_ranges_at_saturation(module)
    assert [observer.min_val, observer.max_val] == expected


def best_rows(candidates):
    scores, places = candidates[..., 0].topk(20)
    return [candidates[..., 1:].take_along_dim(places[..., None], 1), scores, candidates.sum()]


def test_the_outputs_that_follow_a_ranking_are_found():
    module = torch.export.export(Applies(best_rows), (torch.ones(2, 50, 5),)).module()
    assert ranked_rows(module) == [([0, 1], 1)]


@quick
@given(seeds)
def test_near_ties_may_change_places_and_wrong_rows_gain_nothing(seed):
    candidates = torch.randn(2, 20, 5, generator=torch.manual_seed(seed))
    candidates[:, 1, 0] = candidates[:, 0, 0] = 9
    wanted = best_rows(candidates + torch.eye(20, 1) * 1e-3)[:2]
    got = best_rows(candidates + torch.eye(20, 1) * -1e-3)[:2]
    assert sqnr_db(wanted[0], got[0]) < 25 < 50 < sqnr_db(wanted[0], reordered(wanted, got)[0])
    unrelated = [torch.randn(2, 20, 4), wanted[1]]
    assert sqnr_db(wanted[0], reordered(wanted, unrelated)[0]) < 2
    unsorted = [it.flip(1) for it in wanted]
    assert reordered(wanted, unsorted)[1].equal(unsorted[1])


def reordered(wanted, got):
    return in_the_order_of(wanted, got, axis=1)


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(-x)
