import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn

from toolchain.worker.graph.kernels import PinnedInterpreter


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
    from toolchain.worker.core.determinism import pin_torch

    pin_torch()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        pinned(Views(), torch.randn(1, 3, 9, 9), onednn)
    assert any("mkldnn" in event.name for event in profile.events()) == expected
