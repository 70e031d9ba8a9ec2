import hashlib
from unittest.mock import patch

import pytest
import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from tests.worker.forked import in_a_fork
from tests.worker.lowering import IMAGE, graph_of, methods_of
from toolchain.worker.core.determinism import pin_torch
from toolchain.worker.graph import rounding, winograd
from toolchain.worker.graph.kernels import PinnedInterpreter
from toolchain.worker.passes.applying import Quantizing
from toolchain.worker.stages.set_up import backend_named


def pinned(model, image, onednn=True):
    module = torch.export.export(model.eval(), (image,)).module(check_guards=False)
    return PinnedInterpreter(module, onednn).outputs((image,))[0]


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    pairs(1, 20),
    pairs(1, 4),
    pairs(1, 3),
    pairs(0, 9),
    pairs(1, 7),
    st.sampled_from([1, 2, 4]),
    st.booleans(),
)
def test_any_convolution_matches_torchs(size, kernel, stride, padding, dilation, groups, bias):
    assume(all(size[n] + 2 * padding[n] > dilation[n] * (kernel[n] - 1) for n in (0, 1)))
    torch.manual_seed(0)
    model = nn.Conv2d(4, 8, kernel, stride, padding, dilation, groups, bias)
    image = torch.randn(2, 4, *size)
    torch.testing.assert_close(pinned(model, image), model(image), atol=1e-5, rtol=1e-5)


class Views(nn.Module):
    """Views and in-place ops see the layout, which the interpreter changes behind their back."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 6, 3), nn.Conv2d(6, 6, 1)

    def forward(self, image):
        features = self.first(image).relu_()
        features[:, 0].mul_(3)
        mixed = self.second(features) + features
        turned = self.second(mixed.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2))
        return mixed.view(1, -1) + turned.permute(0, 2, 3, 1).view(1, -1)


@pytest.mark.parametrize("onednn", [True, False])
def test_views_and_in_place_ops_keep_their_meaning(onednn):
    model, image = Views(), torch.randn(1, 3, 9, 9)
    torch.testing.assert_close(pinned(model, image, onednn), model(image), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("onednn", "expected"), [(True, True), (False, False)])
def test_the_recipe_key_turns_onednn_off(onednn, expected):
    pin_torch()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        pinned(Views(), torch.randn(1, 3, 9, 9), onednn)
    assert any("mkldnn" in event.name for event in profile.events()) == expected


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(pairs(9, 21), pairs(0, 5), pairs(1, 4))
def test_winograds_method_matches_torchs_convolution(size, padding, dilation):
    torch.manual_seed(0)
    image, weight = torch.randn(1, 5, *size), torch.randn(7, 5, 3, 3)
    tiled = winograd.tiling(size, padding, dilation)
    found = winograd.convolved(image[0].permute(1, 2, 0), winograd.transformed(weight), tiled)
    wanted = nn.functional.conv2d(image, weight, None, 1, padding, dilation)
    torch.testing.assert_close(found.permute(2, 0, 1)[None], wanted, atol=2e-4, rtol=0)


@pytest.mark.parametrize(("channels", "is_direct"), [(128, False), (64, True)])
def test_a_wide_3x3_convolution_takes_winograds_method(channels, is_direct):
    model, image = nn.Conv2d(channels, 128, 3, padding=1), torch.randn(1, channels, 24, 24)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        found = pinned(model, image)
    assert any("convolution_pointwise" in it.name for it in profile.events()) == is_direct
    torch.testing.assert_close(found, model(image), atol=1e-4, rtol=0)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.tuples(*[st.integers(0, 9)] * 4), st.sampled_from(["plain", "turned", "strided"]))
def test_products_and_their_gradients_match_those_in_double(sizes, layout):
    pin_torch()
    torch.manual_seed(0)
    batch, rows, inner, columns = sizes
    left = {
        "plain": torch.randn(batch, rows, inner),
        "turned": torch.randn(batch, inner, rows).mT,
        "strided": torch.randn(batch, 2 * rows, 2 * inner)[:, ::2, ::2],
    }[layout]
    given = left, torch.randn(columns, inner), torch.randn(columns)

    def results(dtype):
        x, weight, bias = leaves = [it.detach().to(dtype).requires_grad_() for it in given]
        found = nn.functional.linear(x, weight, bias).mT @ x
        return [found, *torch.autograd.grad(found.sum(), leaves)]

    torch.testing.assert_close(
        results(torch.float32), results(torch.float64), check_dtype=False, atol=1e-3, rtol=1e-4
    )


def test_products_run_on_openblas_and_keep_torchs_errors(monkeypatch):
    pin_torch()
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        torch.ones(2, 3) @ torch.ones(4, 2)
    monkeypatch.setattr("numpy.matmul", lambda *_, out: out.fill(7))
    assert nn.functional.linear(torch.ones(1, 2), torch.ones(1, 2), torch.ones(1)).item() == 8


def compare_quick_ops(folder, backend, precision):
    graph = graph_of(folder, backend=backend, precision=precision)
    prepared = Quantizing(methods_of(graph), backend_named(backend), graph["draft"]).observe()
    prepared.methods["forward"].module(IMAGE)
    module = prepared.calibrate().convert().methods["forward"].module
    assert any(map(rounding.quick_form, module.graph.nodes))
    found = PinnedInterpreter(module, onednn=False).outputs((2 * IMAGE,))
    torch.testing.assert_close(found, list(module(2 * IMAGE)), atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("backend", "precision"), [("qnn", "8a8w"), ("qnn", "16a8w"), ("xnnpack", "8da4w")]
)
def test_the_quick_rounding_ops_give_what_torchs_do(tmp_path, backend, precision):
    in_a_fork(compare_quick_ops, tmp_path, backend, precision)


@pytest.mark.parametrize("has_a_bias", [True, False])
def test_a_1x1_convolution_runs_on_openblas(monkeypatch, has_a_bias):
    pin_torch()
    model, image = nn.Conv2d(5, 7, 1, bias=has_a_bias), torch.randn(2, 5, 4, 3)
    found = model(image)
    torch.testing.assert_close(found, model.double()(image.double()).float())
    monkeypatch.setattr("numpy.matmul", lambda *_, out: out.fill(7))
    assert nn.functional.conv2d(image, torch.ones(1, 5, 1, 1)).unique().tolist() == [7]


def weights_packed_in_a_call(folder, is_converted):
    graph = graph_of(folder)
    prepared = Quantizing(methods_of(graph), backend_named("qnn"), graph["draft"]).observe()
    prepared.methods["forward"].module(IMAGE)
    methods = (prepared.calibrate().convert() if is_converted else prepared).methods
    shared, fresh = (PinnedInterpreter(methods["forward"].module, onednn=True) for _ in range(2))
    shared.prepare()
    counts, pack = [], torch.ops.mkldnn._reorder_convolution_weight
    for interpreter in (shared, fresh):
        with patch.object(torch.ops.mkldnn, "_reorder_convolution_weight", wraps=pack) as packing:
            interpreter.outputs((IMAGE,))
        counts.append(packing.call_count)
    return counts


@pytest.mark.parametrize("is_converted", [False, True])
def test_a_prepared_graph_leaves_its_forks_no_weight_to_pack(tmp_path, is_converted):
    shared, fresh = in_a_fork(weights_packed_in_a_call, tmp_path, is_converted)
    assert shared == 0 < fresh


def run_with_rounded_weights(kernel, dilation):
    """Gives how many float weights each interpreter made in a call, and whether they agree."""
    model, image = nn.Conv2d(128, 128, kernel, 1, dilation, dilation), torch.randn(1, 128, 24, 24)
    exported = torch.export.export(model.eval(), (image,)).module(check_guards=False)
    config = get_symmetric_quantization_config(is_per_channel=True)
    (observed := prepare_pt2e(exported, XNNPACKQuantizer().set_global(config)))(image)
    module = convert_pt2e(observed)
    counts, answers = [], []
    for is_prepared in (True, False):
        with patch.object(rounding, "_restored", wraps=rounding._restored) as restoring:
            interpreter = PinnedInterpreter(module, onednn=True)
            if is_prepared:
                interpreter.prepare()
            answers += interpreter.outputs((image,))
        counts.append(restoring.call_count)
    return counts, torch.equal(*answers)


@pytest.mark.parametrize(
    ("kernel", "dilation"), [(1, 1), (3, 1), (2, 4)], ids=["direct", "winograd", "by taps"]
)
def test_a_prepared_graph_gives_the_same_bits_without_its_float_weights(kernel, dilation):
    counts, is_the_same = in_a_fork(run_with_rounded_weights, kernel, dilation)
    assert list(counts) == [0, 1] and is_the_same


def hash_of_a_product(rows, inner, columns):
    pin_torch()
    left, right = (
        ((torch.arange(one * other) * 7919 % 2003 - 1001) / 997).view(one, other)
        for one, other in ((rows, inner), (inner, columns))
    )
    return hashlib.sha256((left @ right).numpy().tobytes()).hexdigest()[:12]


@pytest.mark.parametrize(
    ("sizes", "on_a_haswell"), [((36, 36, 4608), "1502437e6f2f"), ((64, 400, 64), "f1a66d033859")]
)
def test_a_product_of_several_blocks_has_the_same_bits_on_this_cpu(sizes, on_a_haswell):
    assert in_a_fork(hash_of_a_product, *sizes) == on_a_haswell
