"""A constant scale and shift is folded into the layer before it."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

from tests.worker.probing import Net, built, image
from tests.worker.test_repairs import cases, require_repaired, require_untouched
from toolchain.worker.graph.nodes import STAYS_FLOAT, op_name
from toolchain.worker.graph.program import Program, export
from toolchain.worker.passes.scales import fold_scales


def net_of(step):
    torch.manual_seed(0)
    frozen, norm = FrozenBatchNorm2d(6), nn.BatchNorm2d(6)
    for it in (*frozen.buffers(), norm.running_mean, norm.running_var):
        it.uniform_(0.5, 2)
    layers = {"conv": nn.Conv2d(3, 6, 1), "bare": nn.Conv2d(3, 6, 3, padding="same", bias=False)}
    layers |= {"up": nn.ConvTranspose2d(3, 6, 2, groups=3), "line": nn.Conv1d(8, 6, 1)}
    layers |= {"linear": nn.Linear(8, 6), "drop": nn.Dropout(), "frozen": frozen, "norm": norm}
    stored = {"g": torch.rand(6) + 0.5, "b": torch.randn(6, 1, 1), "row": torch.rand(8)}
    return Net(step, **layers, **stored).eval()


def folded(step, mark=None, dynamic=None, overrides=()):
    """The ops that are left, once the graph is shown to compute the same."""
    net, x = net_of(step), image()
    module = export(net, (x,), dynamic or {}).module(check_guards=False)
    for node in module.graph.nodes:
        if node.name == mark:
            node.meta[STAYS_FLOAT] = True
    fold_scales(Program(module, (x,), []), SimpleNamespace(quantization={"overrides": overrides}))
    module.recompile()
    torch.testing.assert_close(module(x), net_of(step)(x), rtol=1e-5, atol=1e-5)
    return [op_name(it).strip("_") for it in module.graph.nodes if it.op == "call_function"]


FOLDED = {
    "frozen": lambda net, x: net.frozen(net.bare(x)),
    "transposed in groups": lambda net, x: net.frozen(net.up(x)),
    "one axis": lambda net, x: net.line(x[0]) * net.g[:, None],
    "no batch": lambda net, x: net.b - net.conv(x[0]),
    "sub and div": lambda net, x: (net.conv(x) - net.b) / net.g.exp().view(1, 6, 1, 1) * 2,
    "alpha": lambda net, x: torch.add(net.b, 1 - net.conv(x), alpha=3),
    "in place": lambda net, x: net.linear(x).mul_(net.g).add_(1),
    "layer scale": lambda net, x: net.b * net.drop(net.linear(x)).permute(0, 3, 1, 2),
    "flattened": lambda net, x: net.conv(x).flatten(2).transpose(1, 2) * net.g,
    "after a norm": lambda net, x: net.norm(net.conv(x)) * net.b,
    "cast": lambda net, x: (y := net.conv(x)) * net.b.type_as(y) + net.b.to(y.dtype),
    "shared": lambda net, x: (net.conv(x) * net.b, net.conv(x), net.frozen(net.conv(x))),
}
KEPT = {
    "another reader": lambda net, x: ((y := net.conv(x)) * net.b, y),
    "another axis": lambda net, x: net.conv(x) * net.row,
    "another axis of that size": lambda net, x: net.conv(x[..., :6]) * net.g,
    "a number": lambda net, x: net.conv(x) * 3,
    "an input": lambda net, x: net.linear(x) * x[0, 0, 0, :6],
    "a divisor": lambda net, x: net.g / net.linear(x),
    "an activation between": lambda net, x: net.conv(x).relu() * net.b,
    "a broadcast": lambda net, x: net.linear(x) * net.g.view(1, 1, 1, 1, 6),
    "infinite": lambda net, x: net.linear(x) * (net.g / 0),
    "written": lambda net, x: (net.linear(x) * net.g, net.g[:2].add_(1).clone()),
    "units of an output": lambda net, x: net.linear(x) / 10 ** torch.arange(6.0),
    "means of an output": lambda net, x: net.linear(x) * net.g + 10 ** torch.arange(6.0),
}
STEPS = {"mul", "div", "add", "sub", "rsub", "batch_norm"}


@pytest.mark.parametrize("name", FOLDED)
def test_a_scale_and_a_shift_are_folded(name):
    def inside_a_model(net, x):
        return torch.utils._pytree.tree_map(torch.tanh, FOLDED[name](net, x))

    assert not STEPS & set(folded(inside_a_model))


@pytest.mark.parametrize("name", KEPT)
def test_anything_else_is_left(name):
    assert STEPS & set(folded(KEPT[name]))


def test_sizes_may_vary():
    assert "mul" not in folded(FOLDED["flattened"], dynamic={(0, 2): [2, 64]})


def test_a_step_that_stays_float_or_has_its_own_precision_is_left():
    def step(net, x):
        return net.conv(x) * net.b

    assert "mul" in folded(step, mark="mul")
    assert "mul" in folded(step, overrides=[{"module": None, "op": "mul", "precision": "fp32"}])


def uneven():
    """As in a trained network, the norm evens out channels of very different sizes."""
    sizes = torch.logspace(-1, 1.5, 8)
    first, norm = nn.Conv2d(3, 8, 3, bias=False), FrozenBatchNorm2d(8)
    first.weight.data *= sizes.view(-1, 1, 1, 1)
    norm.running_var.copy_(sizes**2)
    return nn.Sequential(first, norm, nn.ReLU(), nn.Conv2d(8, 4, 1, bias=False))


@pytest.mark.parametrize(
    ("name", "precision"), cases(["uneven"], ["int8", "8a8w"], {"uneven int8"})
)
def test_a_frozen_batch_norm_costs_no_accuracy(name, precision):
    require_repaired(uneven, precision, "scale", "scales", least=30)


@pytest.mark.parametrize(("name", "precision"), cases(["small"], ["int8-dynamic", "fp16"], ()))
def test_a_small_scale_does_not_round_the_weights_away(name, precision):
    def make():
        parts = {"linear": nn.Linear(8, 4096), "gamma": torch.full((4096,), 3e-3)}
        return Net(lambda net, x: net.linear(x) * net.gamma, **parts)

    on, off = built(make, precision), built(make, precision, without=["scales"])
    assert "scale" in on.repairs and on.db > 35 and len(on.file) < len(off.file) + 4096, (on, off)


@pytest.mark.slow
def test_a_plain_batch_norm_keeps_its_bytes():
    require_untouched(lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)), "8a8w")
