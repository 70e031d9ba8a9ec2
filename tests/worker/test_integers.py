"""Integer arithmetic is exact in a file, and its outputs have the model's dtypes and shapes."""

import pytest
import torch
from executorch.exir import to_edge
from torch import nn

from tests.worker.probing import Net, answers, built, image
from tests.worker.test_repairs import cases, require_untouched
from toolchain.worker.core.errors import BackendFault
from toolchain.worker.lowering.output_forms import OTHER_FORM, Form, restore_forms

PRECISIONS = ["8a8w", "16a8w", "fp16", "int8", "fp32"]


def ids():
    return torch.randint(-30000, 30000, (2, 16)), torch.randint(1, 90, (2, 16))


def wide_ids():
    return torch.randint(-(2**60), 2**60, (2, 16)), torch.randint(1, 90, (2, 16))


def divisions(net, a, b):
    towards_zero = torch.div(a, -7, rounding_mode="trunc")
    return a % 56, a // 56, towards_zero, torch.div(a, b, rounding_mode="floor"), a.fmod(13), a % -b


def other_operands(net, a, b):
    stored = a % (net.table[:16] + 4), a // net.plain + net.plain, a + torch.arange(16) // 3
    return *stored, 1000 % b, (a + 1).remainder_(9), a.int() % 7, a.sum() // 3, a >> 3, b << 30


def through_floats(net, a, b):
    rounded = (b * 41 / 41).int().float(), torch.floor((a * 56).float() / 56).long()
    return *rounded, a.float(), torch.stack([a % 56, a // 56], -1).float() * 4, a.float() % 2.5


def arithmetic(net, a, b):
    sums = a + 100_000_001, a * 30001 - b, a.sum(1), a.cumsum(1), (a // 7) * 3 + b
    return *sums, (a * 1_000_003 * b + 7) % 65521, a * a * b


def choices(net, a, b):
    compared = a + b > a + 45, b % 4 < 2.5, (a // 7 > b) & (a % 3 == 0), a.argmax(1), a.max()
    return *compared, a.gather(1, b % 16), net.table[b], torch.cat([a, b]), a.topk(3).values


def wide(net, a, b):
    return *divisions(net, a, b), a + b, a > 2**40, a[:, 1:]


EXACT = {
    it.__name__: it for it in (divisions, other_operands, through_floats, arithmetic, choices, wide)
}


def with_tables(step):
    net = Net(step, table=torch.arange(100) * 1001 + 1)
    net.plain = torch.arange(16) + 3
    return net


def require_equal(got, wanted):
    for number, (one, other) in enumerate(zip(got, wanted, strict=True)):
        torch.testing.assert_close(one, other, rtol=0, atol=0, msg=f"{number}: {one} {other}")


@pytest.mark.parametrize(("name", "precision"), cases(EXACT, PRECISIONS, {"divisions 8a8w"}))
def test_integers_are_exact(name, precision):
    sample = wide_ids if name == "wide" else ids
    result, inputs = built(lambda: with_tables(EXACT[name]), precision, sample), sample()
    assert result.fault is None
    require_equal(answers([result.file], inputs)[0], with_tables(EXACT[name])(*inputs))


@pytest.mark.slow
def test_the_runtimes_own_remainder_has_the_wrong_sign():
    assert built(lambda: Net(lambda net, a, b: a % b), "fp32", ids, without=["integers"]).db < 20


def decoded(place):
    return place, place // 50, place % 50, (place / 50).int(), (place % 50).float() * 4 - 1


def peaks(find):
    return lambda: Net(
        lambda net, x: decoded(find(net.maps(x).flatten(2))), maps=nn.Conv2d(3, 4, 1)
    )


PEAKS = {"argmax": peaks(lambda it: it.argmax(-1)), "topk": peaks(lambda it: it.topk(5).indices)}


def picture():
    return torch.randn(1, 3, 60, 50)


@pytest.mark.parametrize(("name", "precision"), cases(PEAKS, PRECISIONS, {"topk fp16"}))
def test_a_place_is_decoded_exactly(name, precision):
    result = built(PEAKS[name], precision, picture)
    assert result.fault is None and (result.partitions == 1 or precision in ("int8", "fp32"))
    (got,) = answers([result.file], [picture()])
    require_equal(got, decoded(got[0]))


@pytest.mark.slow
def test_floats_in_place_of_integers_are_a_fault():
    def make():
        return Net(lambda net, x: net.maps(x).flatten(1).topk(5)[1] % 20, maps=nn.Conv2d(3, 4, 1))

    assert built(make, "8a8w", without=["integers"]).fault.startswith(OTHER_FORM)


@pytest.mark.parametrize(
    "precision", [pytest.param(it, marks=pytest.mark.slow) for it in PRECISIONS[:2]]
)
def test_ids_and_masks_of_a_text_model_stay_on_the_npu(precision):
    def step(net, tokens, keep):
        places = keep.cumsum(1) * keep + 1
        return net.head(net.words(tokens) + net.words(places))

    def text():
        return torch.randint(50, (1, 8)), torch.randint(2, (1, 8))

    require_untouched(
        lambda: Net(step, words=nn.Embedding(50, 8), head=nn.Linear(8, 4)), precision, text
    )


def lowered(step):
    return to_edge(torch.export.export(Net(step), (torch.arange(4, dtype=torch.int32),)))


def test_a_dtype_and_a_shape_are_restored_where_that_is_exact():
    edge = lowered(lambda net, x: (x + 1, x[2:3] + 1))
    forms = [("a", Form(torch.int64, (4,))), ("b", Form(torch.int32, ()))]
    restore_forms(edge, {"forward": forms})
    (got,) = answers([edge.to_executorch().buffer], [torch.arange(4, dtype=torch.int32)])
    require_equal(got, [torch.arange(1, 5), torch.tensor(3, dtype=torch.int32)])


@pytest.mark.parametrize("form", [Form(torch.int64, (4,)), Form(torch.float32, (2, 2))])
def test_any_other_difference_is_a_fault(form):
    with pytest.raises(BackendFault) as raised:
        restore_forms(lowered(lambda net, x: x / 2), {"forward": [("ids", form)]})
    assert f"ids is {form} in the model, and would be float32 [4]" in str(raised.value.__cause__)


def head(net, x):
    boxes, scores = net.conv(x).flatten(2).split([4, 2], 1)
    both = torch.cat([boxes * net.strides, scores], 1).transpose(1, 2)
    best = net.order.expand(1, -1).topk(64).indices + (both[..., 5].topk(64).indices < 0)
    rows = both.gather(1, best[..., None].expand(-1, -1, 6))
    rows = rows.slice_scatter(rows[..., :2] * 2, 2, 0, 2).select_scatter(rows[..., 4], 2, 5)
    return torch.stack([rows, both]).view(2, -1)


@pytest.mark.parametrize(("name", "precision"), cases(["head"], PRECISIONS[:3], ()))
def test_a_chain_of_ops_can_be_left_on_the_cpu(name, precision):
    def make():
        return Net(
            head, conv=nn.Conv2d(3, 6, 1), strides=torch.linspace(8, 32, 64), order=torch.randn(64)
        )

    nodes = torch.export.export(make(), (image(),)).graph.nodes
    names = [it.name for it in nodes if it.op == "call_function" and "getitem" not in it.name]
    result = built(make, precision, on_cpu=names[1:])
    assert result.db > 30 and result.partitions == 1, result
