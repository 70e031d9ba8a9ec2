"""A range is cut where that helps the answers, against the errors of really rounding to it."""

from types import SimpleNamespace

import pytest
import torch
from torch import fx, nn
from torchao.quantization.pt2e import MinMaxObserver

from toolchain.worker.core.calls import Call
from toolchain.worker.passes.accuracy.clipping import _bends, least_error_range
from toolchain.worker.passes.accuracy.range_errors import CUTS, SPANS, RangeErrors, RangeProber

aten = torch.ops.aten


def observed(reader, *constants):
    graph, root = fx.Graph(), nn.Module()
    root.observer = MinMaxObserver()
    node = graph.call_module("observer", (graph.placeholder("values"),))
    graph.output([graph.call_function(reader, (node, *constants))])
    return fx.GraphModule(root, graph), node


def errors_of(values, weights, whole, probes=1):
    module, node = observed(aten.clone.default)
    methods = {"forward": SimpleNamespace(module=module)}
    prober = RangeProber(methods, False, lambda _, it: [it[0] @ weights], {node: 0}, [whole])
    errors = prober.errors([Call("forward", (values,))] * probes, seed=0)
    return RangeErrors(*(it[0] for it in errors))


def with_a_peak():
    """The first of 100 channels reaches 50 once, and the others stay within 1."""
    torch.manual_seed(0)
    values = torch.rand(400, 100) * 2 - 1
    values[0, 0] = 50
    return values


@pytest.mark.parametrize(
    ("weight_of_the_peak", "is_bent", "is_cut"),
    [(0, False, True), (1, False, False), (0, True, False)],
)
def test_a_peak_is_cut_only_where_the_answers_do_not_need_it(weight_of_the_peak, is_bent, is_cut):
    (weights := torch.ones(100, 1))[0] = weight_of_the_peak
    errors = errors_of(with_a_peak(), weights, (-1, 50))
    low, high = least_error_range(errors, (-1, 50), [is_bent] * 2)
    assert low == -1 and (high < 20 if is_cut else high == 50)


def test_an_even_spread_is_not_cut():
    torch.manual_seed(0)
    errors = errors_of(torch.rand(4000, 10) * 4 - 1, torch.ones(10, 1), (-1, 3))
    assert least_error_range(errors, (-1, 3), [False] * 2) == (-1, 3)


def test_without_a_gradient_all_values_count_alike():
    torch.manual_seed(0)
    (values := torch.rand(3_000_000, 1))[0] = 10
    errors = errors_of(values, torch.zeros(1, 1), (0, 10))
    assert not errors.rounding.any() and 1 <= least_error_range(errors, (0, 10), [False] * 2)[1] < 5


def test_the_errors_are_those_of_cutting_and_rounding():
    torch.manual_seed(0)
    values, weights = torch.randn(2000, 20).clamp(-4, 4), torch.randn(20, 1)
    errors = errors_of(values, weights, (-4, 4), probes=200)
    for place in (0, 16, 24):
        cut = 4 * float(CUTS[place])
        for side, kept in enumerate((values.clamp(max=cut), values.clamp(min=-cut))):
            real = float(((kept - values) @ weights).square().sum())
            assert float(errors.cutting[side, place]) == pytest.approx(real, rel=0.25)
        step = 4 * float(SPANS[place]) / 255
        real = float((((values / step).round() * step - values) @ weights).square().sum())
        assert float(errors.rounding[place]) == pytest.approx(real, rel=0.25)


@pytest.mark.parametrize(
    ("reader", "above", "below"),
    [
        (aten.mean.default, False, False),
        (aten.hardswish.default, False, True),
        (aten.gelu.default, False, True),
        (aten.hardsigmoid.default, True, True),
        (aten.tanh.default, True, True),
    ],
)
def test_which_ends_meet_a_bend(reader, above, below):
    module, node = observed(reader)
    (op,) = module.graph.find_nodes(op="call_function", target=reader)
    op.meta["val"] = torch.zeros(1)
    assert [_bends(node, is_above=it) for it in (True, False)] == [above, below]
