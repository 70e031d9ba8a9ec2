"""The arithmetic behind the passes for language models."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from toolchain.worker.backends.qnn.passes.blocks import by_block
from toolchain.worker.core.app_cache import NO_TOKEN, CacheForm, Slot
from toolchain.worker.core.calls import Call
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.graph.hadamard import rotated

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)


@pytest.mark.parametrize("width", [1, 7, 16, 48, 384, 576, 896])
def test_a_rotation_keeps_lengths_and_spreads_each_channel(width):
    matrix = rotated(torch.eye(width))
    torch.testing.assert_close(matrix @ matrix.T, torch.eye(width), atol=1e-5, rtol=0)
    assert matrix.abs().max() <= (2.001 / width) ** 0.5


@seeded
@given(st.integers(0, 2**31))
def test_blocks_have_what_the_npu_can_expand_and_beat_one_scale_for_a_row(seed):
    torch.manual_seed(seed)
    weight = (torch.randn(8, 4, 32) * torch.tensor([1, 0.1, 0.3, 0.2])[:, None]).flatten(1)
    scales = weight.abs().amax(1) / 127
    blocks = by_block((weight / scales[:, None]).round(), scales)
    factors = blocks.scales / scales[:, None]
    torch.testing.assert_close(factors, factors.round().clamp(1, 16))
    assert factors.amax(1).round().eq(16).all() and blocks.codes.clamp(-8, 7).equal(blocks.codes)
    step = weight.abs().amax(1, keepdim=True) / 7
    assert (blocks.values() - weight).norm() < ((weight / step).round() * step - weight).norm()


def cache_of(context, window):
    def slots(rows):
        masks = dict.fromkeys(("mask", "window_mask"), Slot(torch.float32, (1, 1, rows, context)))
        return {"tokens": Slot(torch.int32, (1, rows)), **masks} | {
            "positions": Slot(torch.int32, (1, rows)),
            "keys_0": Slot(torch.float32, (1, 1, 1, context - rows)),
            "values_0": Slot(torch.float32, (1, 1, context - rows, 1)),
        }

    return CacheForm({"many": slots(4), "one": slots(1)}, window).empty()


@seeded
@given(st.lists(st.integers(1, 4), min_size=1, max_size=6), st.integers(4, 12))
def test_each_token_sees_the_earlier_ones_and_no_padding(counts, window):
    cache, start = cache_of(28, window), 0
    for count in counts:
        own = [*range(start + 1, start + count + 1), *[NO_TOKEN] * (4 - count) * (count > 1)]
        call = Call("many" if count > 1 else "one", (torch.tensor([own]), torch.tensor([start])))
        tokens, mask, near, _, keys, values = cache.whole(call).inputs
        new = tokens[0].float()
        for row, token in enumerate(own[:count]):
            for past, seen, most in ((keys, mask, 28), (values, near, window)):
                visible = torch.cat([past.flatten(), new])[seen[0, 0, row] == 0]
                assert visible.tolist() == [*range(1, token + 1)][-most:]
        cache.keep(call, [new[None], new.view(1, 1, 1, -1), new.view(1, 1, -1, 1)])
        start += count


def test_a_call_past_the_context_is_refused():
    call = Call("many", (torch.ones(1, 4), torch.tensor([25])))
    with pytest.raises(RecipeMismatch, match="longer than the context of 28"):
        cache_of(28, None).whole(call)
