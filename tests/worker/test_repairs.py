"""Each repair, on the real compilers: it is needed, it works, and it leaves sound models alone."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.worker.probing import Net, answers, built, image

slow = pytest.mark.slow
STATIC = {"8a8w": 25, "16a8w": 35, "int8": 25}  # and the least dB of a sound file
LEAST = STATIC | {"16a4w": 15, "16a16w": 35, "fp16": 45, "int8-dynamic": 30, "fp32": 100}
EVERY_REPAIR = (
    "casts", "constants", "integers", "masks", "padding", "rewrites", "scales", "shared_layers",
)  # fmt: skip


def cases(names, precisions, quick):
    """All of them under `make test-all`, and the quick ones in CI too."""
    return [
        pytest.param(name, it, marks=() if f"{name} {it}" in quick else slow)
        for name in names
        for it in precisions
    ]


def require_repaired(make, precision, repair, key, sample=image, least=None):
    on, off = built(make, precision, sample), built(make, precision, sample, without=[key])
    assert on.fault is None and on.db > (least or LEAST[precision]), on
    assert repair in on.repairs and off.db < on.db - 6, (on, off)


def require_untouched(make, precision, sample=image):
    # `shared_layers` names every quantized layer's weights for XNNPACK's cache.
    without = [it for it in EVERY_REPAIR if it != "shared_layers" or "int8" not in precision]
    on, off = built(make, precision, sample), built(make, precision, sample, without=without)
    assert on == off and on.repairs == [] and on.db > LEAST[precision], (on, off)


FUTURE = torch.ones(6, 6, dtype=torch.bool).triu(1)


def attention(step, **parts):
    layers = {name: nn.Linear(16, 16) for name in "qkv"}
    return Net(step, future=FUTURE, **layers, **parts)


def by_hand(masked, **parts):
    def step(net, x, *more):
        return masked(net, net.q(x) @ net.k(x).mT * 2, *more).softmax(-1) @ net.v(x)

    return lambda: attention(step, **parts)


def fused(**options):
    def step(net, x):
        heads = (it(x).reshape(1, 6, 2, 8).transpose(1, 2) * 2 for it in (net.q, net.k, net.v))
        given = {key: it(net) if callable(it) else it for key, it in options.items()}
        return functional.scaled_dot_product_attention(*heads, **given)

    return lambda: attention(step)


def multihead(need_weights):
    def step(net, x):
        x = x * 2
        return net.layer(x, x, x, attn_mask=net.future, need_weights=need_weights)[0]

    return lambda: attention(step, layer=nn.MultiheadAttention(16, 2, batch_first=True))


def tokens():
    return torch.randn(1, 6, 16)


def padded_tokens():
    return tokens(), (torch.arange(6) < torch.randint(2, 6, (1, 1))).float()


def tokens_and_mask():
    return tokens(), torch.zeros(6, 6).masked_fill(FUTURE, -torch.inf)


def stored(value):
    return by_hand(lambda net, s: s + net.mask, mask=torch.full((6, 6), value).triu(1))


ADDED_MASKS = {
    "stored -inf": (stored(-torch.inf), tokens),
    "stored -1e4": (stored(-1e4), tokens),
    "computed": (by_hand(lambda net, s, keep: s + (1 - keep[:, None]) * -1e9), padded_tokens),
    "an input": (by_hand(lambda net, s, mask: s + mask), tokens_and_mask),
    "scaled": (by_hand(lambda net, s: (s + net.future * -1e9) / 3), tokens),
}
# XNNPACK quantizes nothing that these pass through.
OTHER_MASKS = {
    "filled": (by_hand(lambda net, s: s.masked_fill(net.future, -torch.inf)), tokens),
    "chosen": (by_hand(lambda net, s: torch.where(net.future, torch.finfo().min, s)), tokens),
    "causal": (fused(is_causal=True), tokens),
    "bool": (fused(attn_mask=lambda net: ~net.future), tokens),
    "multihead": (multihead(need_weights=False), tokens),
    "multihead with weights": (multihead(need_weights=True), tokens),
}
MASKS = ADDED_MASKS | OTHER_MASKS


@pytest.mark.parametrize(
    ("name", "precision"),
    cases(MASKS, ["8a8w", "16a8w"], {"multihead 8a8w", "computed 16a8w"})
    + cases(ADDED_MASKS, ["int8"], {"stored -inf int8"}),
)
def test_masks(name, precision):
    make, sample = MASKS[name]
    least = 20 if precision == "8a8w" else None
    require_repaired(make, precision, "mask", "masks", sample, least)


@pytest.mark.parametrize(
    ("name", "precision"),
    cases(OTHER_MASKS, ["int8"], ()) + cases(MASKS, ["int8-dynamic", "fp32"], ()),
)
def test_masks_that_stay_float_are_left_alone(name, precision):
    require_untouched(MASKS[name][0], precision, MASKS[name][1])


CASTS = {
    "explicit": lambda net, x: net.conv(x.permute(0, 3, 1, 2).float() * 0.01),
    "implicit": lambda net, x: net.conv(x.permute(0, 3, 1, 2) / 100),
}
DTYPES = ["uint8", "int8", "int16", "int32", "int64", "bool"]


@pytest.mark.parametrize(
    ("name", "precision"),
    cases(
        [f"{dtype} {how}" for dtype in DTYPES for how in CASTS],
        ["8a8w", "16a8w", "16a4w", "16a16w", "fp16", "int8"],
        {"uint8 explicit 8a8w", "uint8 explicit fp16", "uint8 implicit 16a8w"},
    ),
)
def test_every_integer_becomes_the_right_float(name, precision):
    dtype, how = name.split()

    def frame():
        low, high = {"uint8": (0, 200), "bool": (0, 2)}.get(dtype, (-100, 120))
        return torch.randint(low, high, (1, 8, 8, 3)).to(getattr(torch, dtype))

    result = built(lambda: Net(CASTS[how], conv=nn.Conv2d(3, 4, 3, bias=False)), precision, frame)
    assert result.db > LEAST[precision], result
    assert dtype != "uint8" or result.partitions == 1


def normalized(bias):
    norm = nn.BatchNorm2d(3)
    norm.running_mean.fill_(0.3)
    norm.running_var.fill_(0.25)
    return nn.Sequential(nn.Conv2d(3, 3, 3, padding=1, bias=bias), norm)


LAYERS = {
    "conv": lambda: nn.Conv2d(3, 3, 3, padding=1),
    "depthwise": lambda: nn.Conv2d(3, 3, 3, padding=1, groups=3),
    "transposed": lambda: nn.ConvTranspose2d(3, 3, 3),
    "normalized": lambda: normalized(bias=True),
    "normalized without a bias": lambda: normalized(bias=False),
    "linear": lambda: nn.Linear(8, 8),
}


def twice(layer):
    return lambda: Net(lambda net, x: net.layer(net.layer(x).relu()), layer=layer())


@pytest.mark.parametrize(("name", "precision"), cases(LAYERS, STATIC, {"conv int8", "linear 8a8w"}))
def test_a_layer_that_is_called_twice(name, precision):
    require_repaired(twice(LAYERS[name]), precision, "shared layer", "shared_layers")


@pytest.mark.parametrize(("name", "precision"), cases(["head"], [*STATIC, "int8-dynamic"], ()))
def test_one_convolution_before_two_norms(name, precision):
    def make():
        conv, norm = normalized(bias=True)
        parts = {"conv": conv, "first": norm, "second": nn.BatchNorm2d(3)}
        return Net(lambda net, x: net.second(net.conv(net.first(net.conv(x)))), **parts)

    require_repaired(make, precision, "shared layer", "shared_layers")


@slow
def test_a_layer_without_a_bias_is_shared_as_it_is_on_the_npu():
    require_untouched(twice(lambda: nn.Conv2d(3, 3, 3, padding=1, bias=False)), "8a8w")


def padded(then, value=0.0):
    def step(net, x):
        return then(net, functional.pad(net.conv(x), (1, 2, 1, 0), value=value))

    return lambda: Net(step, conv=nn.Conv2d(3, 4, 3), next=nn.Conv2d(4, 4, 3))


AFTER_A_PAD = {
    "sigmoid": lambda net, x: x.sigmoid(),
    "nothing": lambda net, x: x,
    "pool": lambda net, x: net.next(functional.max_pool2d(x, 2)),
}


@pytest.mark.parametrize(("name", "precision"), cases(AFTER_A_PAD, ["int8"], {"pool int8"}))
def test_a_pad_before_a_float_op(name, precision):
    require_repaired(padded(AFTER_A_PAD[name]), precision, "padding", "padding")


UNEVEN = {
    "1d": (lambda: nn.Conv1d(3, 6, 4, padding="same"), lambda: torch.randn(1, 3, 9)),
    "2d": (lambda: nn.Conv2d(3, 6, (2, 3), padding="same", dilation=(3, 2)), image),
}


@pytest.mark.parametrize(
    ("name", "precision"), cases(UNEVEN, ["8a8w", "16a8w", "16a4w", "fp16"], {"2d 8a8w"})
)
def test_same_padding_with_an_even_kernel(name, precision):
    require_repaired(UNEVEN[name][0], precision, "padding", "padding", UNEVEN[name][1])


@pytest.mark.parametrize("precision", ["int8", pytest.param("8a8w", marks=slow)])
def test_position_codes_are_stored(precision):
    def step(net, x):
        angles = torch.ones(1, 6, 1).cumsum(1) * torch.arange(1.0, 17) ** 3
        heads = net.q(x + angles.sin())[:, None]
        mask = torch.ones(6, 6, dtype=torch.bool)
        return functional.scaled_dot_product_attention(heads, heads, heads, mask)

    require_repaired(
        lambda: attention(step), precision, "positions", "positions", lambda: torch.randn(1, 6, 16)
    )


@pytest.mark.parametrize("precision", ["8a8w", pytest.param("fp16", marks=slow)])
def test_padding_that_replicates(precision):
    def make():
        return nn.Sequential(nn.ReplicationPad2d((2, 0, 1, 1)), nn.Conv2d(3, 6, 3))

    require_repaired(make, precision, "padding", "padding")


def joined(channels, plane):
    def step(net, x):
        return net.last(torch.cat([net.first(x), net.plane], 1).relu())

    width = channels + plane.shape[1]
    return lambda: Net(
        step, first=nn.Conv2d(3, channels, 1), last=nn.Conv2d(width, 4, 3), plane=plane
    )


JOINS = {
    "channels": joined(35, torch.full((1, 29, 8, 8), 0.5)),
    "filled like": lambda: Net(
        lambda net, x: torch.cat([net.conv(x), torch.ones_like(x)], 1), conv=nn.Conv2d(3, 4, 1)
    ),
    "features": lambda: Net(
        lambda net, x: net.head(torch.cat([x[0, 0] * 2, torch.zeros(8, 3)], -1)),
        head=nn.Linear(11, 4),
    ),
}


@pytest.mark.parametrize(("name", "precision"), cases(JOINS, ["8a8w", "16a8w"], {"channels 8a8w"}))
def test_a_uniform_constant_in_a_join(name, precision):
    require_repaired(JOINS[name], precision, "constant", "constants")


def stacks_parts_of_a_sigmoid(net, x):
    across, down, seen = x.sigmoid().chunk(3, 1)
    return torch.stack([across * 3, down * 4, seen], -1)


REWRITTEN = {
    "pool": lambda: Net(lambda net, x: functional.max_pool2d(x * 2, 2)),
    "clamp": lambda: Net(lambda net, x: (y := x * 2).clamp(-1, 0.5) * y.sigmoid()),
    "stack": lambda: Net(stacks_parts_of_a_sigmoid),
    "cross-attention": lambda: Net(
        lambda net, x: net.layer(x[0], x[0] * 2, x[0] + 1)[0], layer=nn.MultiheadAttention(8, 2)
    ),
}


@pytest.mark.parametrize(
    ("name", "precision"),
    cases(["pool"], ["8a8w", "fp16"], {"pool fp16"})
    + cases(["clamp"], ["int8"], ())
    + cases(["stack"], ["8a8w", "16a8w"], {"stack 8a8w"})
    + cases(["cross-attention"], ["8a8w", "16a8w"], ()),
)
def test_an_op_that_the_backend_cannot_take_as_written(name, precision):
    require_repaired(REWRITTEN[name], precision, "rewrite", "rewrites")


EXTREMES = {
    "max": lambda net, x: tuple((x * 2).max(1)),
    "min": lambda net, x: tuple((x * 2).min(-1, keepdim=True)),
}


@pytest.mark.parametrize(("name", "precision"), cases(EXTREMES, ["8a8w", "fp16"], {"max 8a8w"}))
def test_an_extreme_with_its_index(name, precision):
    """Without the repair the compiler crashes, and takes the test's process with it."""
    result = built(lambda: Net(EXTREMES[name]), precision)
    torch.manual_seed(0)  # a rare sample lies outside the calibrated range
    values, indices = answers([result.file], [sample := image().clamp(-2, 2)])[0]
    wanted = EXTREMES[name](None, sample)
    assert "rewrite" in result.repairs and torch.allclose(values, wanted[0], atol=0.1)
    assert indices.dtype == torch.int64 and (indices == wanted[1]).float().mean() > 0.8


SOUND = {
    "a pad before a convolution": padded(lambda net, x: net.next(x)),
    "a pad with a value": padded(lambda net, x: x.sigmoid(), 0.5),
    "two functions of one tensor": lambda: Net(lambda net, x: (y := x * 2).tanh() * y.sigmoid()),
    "even padding": lambda: nn.Conv2d(3, 6, 2, padding="same", dilation=2),
    "a varied constant": joined(4, torch.linspace(0, 1, 128).reshape(1, 2, 8, 8)),
    "a constant past the block": joined(4, torch.full((1, 29, 8, 8), 0.5)),
}


@pytest.mark.parametrize(
    ("name", "precision"), cases(SOUND, ["8a8w", "int8"], {"a constant past the block 8a8w"})
)
def test_a_model_without_the_fault_keeps_its_bytes(name, precision):
    require_untouched(SOUND[name], precision)


@pytest.mark.parametrize("precision", ["8a8w", pytest.param("int8", marks=slow)])
def test_any_op_can_be_left_on_the_cpu(precision):
    def make():
        def step(net, x):
            return net.last(net.middle(net.first(x)).relu_()).flatten(1).topk(3).values

        layers = {name: nn.Conv2d(3, 3, 3) for name in ("first", "middle", "last")}
        return Net(step, **layers)

    result = built(make, precision, on_cpu=["conv2d_1", "relu_", "topk"])
    assert result.db > 20 and result.partitions == 2, result


def test_sixteen_bit_weights_avoid_the_codes_that_the_npu_gets_wrong():
    def make():
        layers = nn.Conv2d(3, 16, 1), nn.Conv2d(16, 16, 3, groups=16)
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(576, 8))

    assert built(make, "16a16w").db > 70  # with those codes it has 50


@pytest.mark.parametrize("kind", ["LayerNorm", "GroupNorm"])
def test_a_norms_largest_bias_keeps_its_sign_at_sixteen_bits(kind):
    def make():
        norm = nn.LayerNorm(8) if kind == "LayerNorm" else nn.GroupNorm(1, 3)
        norm.bias.data[0] = 8
        return norm

    assert built(make, "16a8w").db > 30


def test_a_faint_channel_does_not_ruin_a_strided_depthwise_layer_on_the_npu():
    def make():
        layers = nn.ModuleList(nn.Conv2d(16, 16, 3, 2, 1, groups=16, bias=False) for _ in range(8))
        for number, layer in enumerate(layers):  # only some ratios are at fault
            layer.weight.data[0] *= 0.05 * 0.6**number
        return Net(lambda net, image: [it(image) for it in net.layers], layers=layers)

    assert built(make, "16a8w", lambda: torch.randn(1, 16, 16, 16)).db > 35  # and else under 5


DILATED = {  # and the least dB
    "dense": (lambda: nn.Conv2d(3, 8, 3, padding=2, dilation=2), 46),
    "in one dimension": (lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(3, 8, 3, dilation=4)), 46),
    "depthwise": (lambda: nn.Conv2d(3, 3, 3, padding=2, dilation=2, groups=3), 70),
}


@pytest.mark.parametrize(("name", "precision"), cases(DILATED, ["16a16w"], {"dense 16a16w"}))
def test_a_dilated_convolution_is_no_worse_for_wider_weights(name, precision):
    make, least = DILATED[name]
    assert built(make, precision).db > least
