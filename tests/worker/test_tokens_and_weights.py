"""The figures of models that write tokens, and the rounding of weights, against plain formulas."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from toolchain.worker.backends.xnnpack.passes.rounding import rounded
from toolchain.worker.graph.output_kinds import OutputKind
from toolchain.worker.measure.closeness import Tally
from toolchain.worker.metrics.words import word_errors
from toolchain.worker.passes.sensitivity import most_sensitive

quick = settings(derandomize=True, deadline=None, max_examples=20, database=None)
SEEDS = st.integers(0, 999)


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def summary(references, actuals):
    tally = Tally(OutputKind("logits"))
    tally.add(references, actuals)
    return tally.summary()


@quick
@given(SEEDS)
def test_kl_is_the_mean_over_the_tokens_of_all_calls(seed):
    wanted = noise(seed, 1, 7, 50)
    got = wanted + noise(seed + 1, 1, 7, 50) / 2
    figures = summary(wanted.split([6, 1], 1), got.split([6, 1], 1))
    choices = (torch.distributions.Categorical(logits=it) for it in (wanted, got))
    kl = torch.distributions.kl_divergence(*choices).mean().item()
    assert figures["kl"] == pytest.approx(kl, rel=1e-3)
    agreed = (wanted.argmax(-1) == got.argmax(-1)).sum().item()
    assert (figures["tokens"], figures["top1_agreement"]) == (7, round(100 * agreed / 7, 2))


def test_a_shift_of_all_scores_is_no_error_and_nan_is():
    wanted = noise(0, 1, 4, 50)
    shifted = summary([wanted], [wanted + 3])
    assert shifted["kl"] == 0 and shifted["sqnr_db"] > 100
    assert summary([wanted], [wanted * torch.nan])["kl"] == 1000


@pytest.mark.parametrize(
    ("said", "written", "errors"),
    [("a b c", "a b c", 0), ("a b c", "a x c d", 2), ("a b c", "b c", 1), ("a b", "", 2)],
)
def test_word_errors(said, written, errors):
    assert word_errors(said.split(), written.split()) == errors
    assert word_errors(written.split(), said.split()) == errors


@quick
@given(SEEDS, st.sampled_from([32, 64]), st.sampled_from([1e-3, 1.0, 50.0]))
def test_rounding_stays_close_and_keeps_a_row_of_zeros(seed, group, scale):
    weight = noise(seed, 300, 128) * scale
    weight[0] = 0
    for bits, most in ((8, 0.01), (4, 0.11)):
        result = rounded(weight, bits, group)
        assert (result.values() - weight).norm() < most * weight.norm()
        assert not result.values()[0].any()
        assert result.limits[0] <= result.codes.min() <= result.codes.max() <= result.limits[1]


def test_only_layers_that_pay_are_kept_and_only_while_there_is_room():
    sizes = {"large": 50, "small": 10, "middle": 20, "dull": 20}
    measured = {"large": 60, "small": 25, "middle": 24, "dull": 1}
    assert most_sensitive(sizes, measured, 0.3) == ["small", "middle"]
    assert most_sensitive(sizes, measured, 1) == ["small", "large", "middle"]
    assert not most_sensitive(sizes, measured, 0)
