"""Files are right with XNNPACK's weight cache on, as it is in an Android app."""

import copy

import pytest
import torch
from torch import nn

from tests.worker.probing import Net, answers, built, image
from tests.worker.test_repairs import cases, require_untouched


def wide_image():
    return torch.randn(1, 3, 8, 32)


def require_same_either_way(files, sample=wide_image):
    inputs = [sample()]
    torch.testing.assert_close(
        answers(files, inputs, weight_cache=True), answers(files, inputs), rtol=0, atol=0
    )


def at_two_sizes(layer):
    return lambda: Net(lambda net, x: (net.layer(x), net.layer(5 * x.flip(1) + 3)), layer=layer())


def two_outputs(layer):
    """The input's range is the same, so the stored biases are equal too."""

    def make():
        first = layer()
        return Net(lambda net, x: (net.a(x), net.b(x).relu()), a=first, b=copy.deepcopy(first))

    return make


def in_proportion():
    """Equal codes, at other scales."""
    first, second = nn.Linear(32, 16, bias=False), nn.Linear(32, 16, bias=False)
    second.weight.data = first.weight.data * 4
    return Net(lambda net, x: (net.a(x), net.b(x)), a=first, b=second)


def other_biases(layer):
    def make():
        first = layer()
        (second := copy.deepcopy(first)).bias.data += 1
        return Net(lambda net, x: (net.a(x), net.b(x)), a=first, b=second)

    return make


def zero_biases():
    layer = nn.Linear(32, 16)
    nn.init.zeros_(layer.bias)
    return layer


def two_strides():
    def step(net, x):
        return [nn.functional.conv_transpose2d(x, net.layer.weight, stride=it) for it in (1, 2)]

    return Net(step, layer=nn.ConvTranspose2d(3, 4, 3, bias=False))


CLASHING = {
    "linear": at_two_sizes(lambda: nn.Linear(32, 16, bias=False)),
    "zero biases": at_two_sizes(zero_biases),
    "conv": at_two_sizes(lambda: nn.Conv2d(3, 8, 3, bias=False)),
    "depthwise": at_two_sizes(lambda: nn.Conv2d(3, 3, 3, groups=3, bias=False)),
    "transposed": at_two_sizes(lambda: nn.ConvTranspose2d(3, 4, 3, bias=False)),
    "equal linears": two_outputs(lambda: nn.Linear(32, 16)),
    "equal convs": two_outputs(lambda: nn.Conv2d(3, 8, 3)),
    "in proportion": in_proportion,
    "two strides": two_strides,
}


@pytest.mark.parametrize(
    ("name", "precision"),
    cases(CLASHING, ["int8"], {"linear int8"})
    + cases(["in proportion"], ["int8-dynamic"], ())
    + cases(["two strides"], ["fp32"], ()),
)
def test_layers_with_equal_weights_are_kept_apart(name, precision):
    result = built(CLASHING[name], precision, wide_image)
    assert result.db > 30 and "shared layer" in result.repairs, result
    require_same_either_way([result.file])


@pytest.mark.parametrize(
    ("name", "precision"), cases(["conv"], ["int8", "int8-dynamic"], {"conv int8"})
)
def test_no_call_of_a_convolution_stays_in_float(name, precision):
    make = CLASHING[name]
    torch.manual_seed(0)
    weights = make().layer.weight.detach().permute(0, 2, 3, 1).contiguous().numpy().tobytes()
    assert weights in built(make, "fp32", wide_image).file
    assert weights not in built(make, precision, wide_image).file


def test_the_runner_has_the_cache_on():
    assert built(CLASHING["linear"], "int8", wide_image, without=["shared_layers"]).db < 20


LAYERS = {"linear": lambda: nn.Linear(32, 16), "conv": lambda: nn.Conv2d(3, 8, 3)}


@pytest.mark.parametrize(("name", "precision"), cases(LAYERS, ["int8"], ()))
def test_two_files_that_hold_one_layer_with_other_ranges(name, precision):
    def files(without):
        models = (LAYERS[name], lambda: nn.Sequential(LAYERS[name](), nn.ReLU()))
        return [built(it, precision, wide_image, without).file for it in models]

    require_same_either_way(files(without=[]))
    with pytest.raises(Exception, match=r"not equal|load"):
        require_same_either_way(files(without=["shared_layers"]))


@pytest.mark.parametrize(
    ("name", "precision"), cases(LAYERS, ["int8-dynamic"], {"linear int8-dynamic"})
)
def test_a_dynamic_layer_is_packed_with_its_own_bias(name, precision):
    result = built(other_biases(LAYERS[name]), precision, wide_image)
    assert result.db > 30 and "shared layer" in result.repairs, result


@pytest.mark.parametrize(
    ("name", "precision"), cases(["linear"], ["int8-dynamic", "8da8w", "8da4w"], ())
)
def test_two_files_that_hold_one_layer_with_other_biases(name, precision):
    def shifted():
        (layer := LAYERS[name]()).bias.data += 1
        return layer

    files = [built(it, precision, wide_image).file for it in (LAYERS[name], shifted)]
    require_same_either_way(files)


@pytest.mark.parametrize(("name", "precision"), cases(["linear"], ["fp32"], ()))
def test_a_shared_layer_without_ranges_keeps_its_bytes(name, precision):
    require_untouched(CLASHING[name], precision, wide_image)


@pytest.mark.slow
def test_weights_are_stored_once_if_a_bias_can_tell_the_calls_apart():
    make = two_outputs(lambda: nn.Linear(8, 4096))
    on, off = (built(make, "int8", image, without) for without in ([], ["shared_layers"]))
    assert len(on.file) - len(off.file) < 8 * 4096
