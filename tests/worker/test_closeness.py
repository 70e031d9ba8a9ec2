"""What the judge measures, against plain formulas that share no code with it."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from toolchain.worker.graph.output_kinds import OutputKind
from toolchain.worker.measure.closeness import Tally

quick = settings(derandomize=True, deadline=None, max_examples=30, database=None)
VALUES = OutputKind("values")


def summary(references, actuals, kind=VALUES):
    tally = Tally(kind)
    for reference, actual in zip(references, actuals, strict=True):
        tally.add([torch.as_tensor(reference)], [torch.as_tensor(actual)])
    return tally.summary()


@pytest.mark.parametrize(
    ("reference", "actual", "expected"),
    [
        ([3.0, 4], [3.3, 4.4], {"sqnr_db": 20, "cosine": 1}),
        ([1.0, 0], [0.0, 1], {"sqnr_db": -3.01, "cosine": 0}),
        ([1, -math.inf], [1, -math.inf], {"sqnr_db": 200, "inf": 0}),
        ([0.0, 0], [0.0, 1], {"sqnr_db": -200}),
        ([1.0, 2], [math.nan, math.inf], {"sqnr_db": -200, "nan": 1, "inf": 1, "reference_nan": 0}),
        ([math.nan, 2], [math.nan, 2], {"sqnr_db": -200, "reference_nan": 1}),
    ],
)
def test_sqnr_and_cosine(reference, actual, expected):
    figures = summary([reference], [actual])
    assert {key: figures[key] for key in expected} == pytest.approx(expected)


@quick
@given(st.integers(0, 2**32), st.sampled_from([0, -1e4, -1e9, -math.inf]))
def test_what_varies_is_the_same_beside_any_constant(seed, constant):
    torch.manual_seed(seed)
    wanted, noise = torch.randn(8, 5).double(), torch.randn(8, 5).double() * 0.1
    expected = 10 * math.log10(wanted.var(0).sum() / noise.var(0).sum())
    masked = torch.cat([wanted, torch.full((8, 1), constant)], 1)
    figures = summary(masked, masked + torch.nn.functional.pad(noise, (0, 1)))
    assert figures["varying_db"] == pytest.approx(expected, abs=0.01)
    assert summary(masked, masked[:1].expand(8, 6))["varying_db"] == 0
    assert summary(masked[:1].expand(8, 6), masked)["varying_db"] is None


def test_the_median_and_the_worst_are_of_single_samples():
    figures = summary([[1000.0], [1.0], [1.0]], [[1000.1], [0.9], [0.0]])
    assert (figures["median_db"], figures["worst_db"], figures["ruined_samples"]) == (20, 0, 1)


def test_a_tiny_probability_that_is_rounded_to_zero_is_not_ruined():
    wanted, got = [[0.001], [0.002], [0.9]], [[0.0], [0.0], [0.9]]
    assert summary(wanted, got, OutputKind("probabilities"))["ruined_samples"] == 0
    assert summary(wanted, got)["ruined_samples"] == 2


@pytest.mark.parametrize(
    ("kind", "reference", "actual", "expected"),
    [
        (VALUES, [[5.0, 4.9, 0, 0, 0]], [[4.9, 5.0, 0, 0, 0]], (0, 1)),  # a near tie
        (VALUES, [[5.0, 1, 0, 0, -1e4]], [[0.0, 1, 0, 0, -1e4]], (1, 1)),
        (OutputKind("decisions"), [0] * 96 + [1] * 4, [0] * 100, (4, 4)),  # an empty mask
        (OutputKind("decisions"), [7] * 10, [7] * 9 + [8], (1, 10)),
        (OutputKind("ranking", -1, 100), [[4, 9, 2]], [[2, 4, 8]], (1, 3)),
        (OutputKind("ranking", -1, 4), [[0, 1, 2, 3]], [[3, 2, 1, 0]], (1, 1)),
    ],
)
def test_decisions(kind, reference, actual, expected):
    figures = summary([reference], [actual], kind)
    assert (figures["other_decisions"], figures["decisions"]) == expected
