"""What running the model finds out about its methods, and what it refuses."""

import re

import numpy
import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.fixtures.method_nets import Pooled
from tests.worker.forked import in_a_fork
from tests.worker.lowering import context_in, invocation, method, model_of, traced
from toolchain.protocol.signatures import FORWARD
from toolchain.worker.process.diagnosis import describe
from toolchain.worker.stages import draw

VARYING = {FORWARD: method(["frames"], {"frames": {"1": [1, 12]}})}
TWO = {"encode": method(), "step": method()}
_waiting = {}  # a fork inherits what cannot be pickled


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen, self.calls, self.memory = nn.Linear(16, 16), [], 0, None
        self.cache, self.table = Cache(), torch.zeros(1, 6, 16)
        self.lstm, self.gru = nn.LSTM(16, 4, batch_first=True), nn.GRU(16, 4, batch_first=True)
        self.register_buffer("grown", torch.zeros(1, 1, 16))

    def forward(self, frames):
        return _waiting["forward"](self, frames)

    def pair(self, frames, others):
        return _waiting["forward"](self, frames, others)

    def encode(self, frames):
        self.memory = self.layer(frames)
        return self.memory

    def step(self, frames, gain=None):
        return self.layer(frames) + self.memory

    def scale(self, frames, offset=None, gain=None):
        return self.layer(frames.mul_(1)) * gain


class Cache:
    total = 0.0


def drive(model, frames):
    return _waiting["driver"](model, frames)


def _outcome(folder, methods, lengths, exported):
    context = context_in(folder)
    data = {"root": "."}
    data["loader"] = invocation("tests.fixtures.method_nets:rows", lengths=lengths)
    job = {"seed": 0, "data": data, "calibration": 2, "evaluation": 0, "assets_from": None}
    model = model_of(f"{__name__}:Net", methods=methods or {FORWARD: method()}, exported=exported)
    driver = _waiting["driver"] and {"code": invocation(f"{__name__}:drive")["code"]}
    driver = driver and driver | {"constants": {"get_size": 3}, "most_calls": 50}
    try:
        samples = draw.run(job | {"shapes_may_differ": True}, context)["calibration"]
        found, _ = traced(context, model, samples, driver, data)
        return found["traced"]["signatures"] if methods else found["methods"][0]["state"]
    except BaseException as error:
        return describe(error, None, context.work)["message"]


@pytest.fixture
def outcome(tmp_path, monkeypatch):
    """The message of a refusal, or else the signatures, or without `methods` the state."""
    folders = re.compile("^.*/(tests|site-packages)/")  # so that this file counts as the user's
    monkeypatch.setattr("toolchain.worker.graph.nodes._FOLDERS", folders)

    def get(forward=None, driver=None, methods=None, lengths=(6,), exported=None):
        _waiting.update(forward=forward or (lambda net, it: net.layer(it)), driver=driver)
        return in_a_fork(_outcome, tmp_path, methods, lengths, exported)

    return get


def averages(net, frames):
    net.memory = frames if net.memory is None else (net.memory + frames) / 2
    return net.layer(net.memory)


def appends(net, frames):
    net.seen.append(frames)
    return net.layer(sum(net.seen[-2:]) / len(net.seen[-2:]))


def warms_up(net, frames):
    net.calls += 1
    return net.layer(frames) * (net.calls > 10)


def uses_a_helper(net, frames):
    net.cache.total = net.cache.total + frames
    return net.layer(net.cache.total)


def writes_in_place(net, frames):
    net.table[:, 0] += frames[:, 0]
    return net.layer(net.table)


PREVIOUS, TOTAL, STEPS, TABLES = None, torch.zeros(1, 6, 16), numpy.zeros(1), {}


def uses_a_global(net, frames):
    global PREVIOUS
    earlier, PREVIOUS = PREVIOUS, frames
    return net.layer(frames if earlier is None else frames - earlier)


def writes_a_global(net, frames):
    return net.layer(TOTAL.add_(frames))


def counts_in_numpy(net, frames):
    STEPS[0] += 1
    return net.layer(frames) * float(STEPS[0] > 3)


def uses_its_class(net, frames):
    Cache.total += 1
    return net.layer(frames) / Cache.total


def uses_a_default(net, frames, past=[]):  # noqa: B006
    past.append(frames)
    return net.layer(past[0] + frames)


def with_a_closure():
    level = 0.0

    def smooths(net, frames):
        nonlocal level
        level = 0.9 * level + frames
        return net.layer(level)

    return smooths


smooths = with_a_closure()


@pytest.mark.parametrize(
    ("forward", "name", "line"),
    [
        (averages, "self.memory", "net.memory = frames if"),
        (appends, "self.seen", "net.seen.append"),
        (warms_up, "self.calls", "net.calls += 1"),
        (uses_a_helper, "self.cache.total", "net.cache.total ="),
        (writes_in_place, "self.table", "by add_ in the model, at worker/test_trace.py"),
        (uses_a_global, "test_trace.PREVIOUS", "earlier, PREVIOUS ="),
        (writes_a_global, "test_trace.TOTAL", "by add_ in the model"),
        (counts_in_numpy, "test_trace.STEPS", "STEPS[0] += 1"),
        (uses_its_class, "Cache.total", "Cache.total += 1"),
        (uses_a_default, "uses_a_default.past", "past.append"),
        (smooths, "smooths.level", "level = 0.9 * level"),
    ],
)
def test_state_outside_the_buffers_is_refused_with_its_line(outcome, forward, name, line):
    said = outcome(forward)
    assert name in said and line in said and "register_buffer" in said


def test_state_in_a_global_is_named_with_methods_too(outcome):
    assert "test_trace.PREVIOUS, set at" in outcome(uses_a_global, methods={FORWARD: method()})


def test_an_attribute_that_one_method_leaves_for_another_is_refused(outcome):
    said = outcome(driver=lambda model, it: (model.encode(it), model.step(it)), methods=TWO)
    assert "plain attribute" in said and "self.memory" in said


def test_notes_counts_and_caches_in_attributes_are_no_state(outcome):
    def forward(net, frames):
        net.calls += 1
        net.seen.append(frames)
        net.memory = torch.arange(16.0) if net.memory is None else net.memory
        return net.layer(frames) + net.memory + TABLES.setdefault(16, torch.ones(16))

    assert outcome(forward) == []


def test_a_buffer_that_grows_is_refused(outcome):
    def forward(net, frames):
        net.grown = torch.cat([net.grown, frames], 1)
        return net.layer(net.grown.mean(1))

    assert "the buffer grown changes its shape" in outcome(forward)


def endless(model, frames):
    while True:
        model(frames)


def spins(model, frames):
    while True:
        pass


def reuses(model, frames):
    return [model.scale(frames, torch.ones(1)) for _ in range(2)]


@pytest.mark.parametrize(
    ("driver", "methods", "expected"),
    [
        (lambda model, it: model.encode(it), TWO, "never calls step"),
        (lambda model, it: model.layer(it), VARYING, "uses `model.layer`, which an app cannot"),
        (lambda model, it: setattr(model, "calls", 0), VARYING, "sets `model.calls`"),
        (lambda model, it: model(it.repeat(1, 3, 1)), VARYING, "[1, 1 to 12, 16], and gets"),
        (lambda model, it: [model(it), model(it[:, :, :8])], VARYING, "`frames: {2: [least"),
        (lambda model, it: model(it, it), VARYING, "takes (frames), and gets 2"),
        (lambda model, it: model(3), VARYING, "passes a int to forward"),
        (lambda model, it: model(rows=it), VARYING, "passes rows to forward"),
        (lambda model, it: model.absent(it), {"absent": method()}, "has no method absent"),
        (endless, VARYING, "has not ended after 50 calls"),
        (spins, VARYING, "has called no method for 2 s"),
        (reuses, {"scale": method(["frames", "gain"])}, "an earlier call changed in place"),
    ],
)
def test_a_drivers_mistake_is_named(outcome, driver, methods, expected):
    assert expected in outcome(driver=driver, methods=methods)


def test_inputs_go_to_the_parameters_of_their_names(outcome):
    def driver(model, frames):
        return model.scale(gain=torch.ones(model.get_size(), 1, 1), frames=frames)

    found = outcome(driver=driver, methods={"scale": method(["gain", "frames"])})["scale"]
    assert [(it["name"], it["shape"][0]) for it in found["inputs"]] == [
        ("gain", [3, 3]),
        ("frames", [1, 1]),
    ]


def pads_if_needed(net, frames):
    if frames.shape[1] % 8:
        frames = functional.pad(frames, (0, 0, 0, 8 - frames.shape[1] % 8))
    return net.layer(frames).mean(1)


def doubled_if(condition):
    return lambda net, it: net.layer(it) * (2 if condition(it.shape[1]) else 1)


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (doubled_if(lambda n: n > 8), ["holds only for sizes from 2 to 8", "2 if condition("]),
        (lambda net, it: sum(it.unbind(1)), ["only for a size of 6", "it.unbind", "that op"]),
        (pads_if_needed, ["[1, 8, 16]", "if frames.shape[1] % 8:", "`sizes: [7, 12]`"]),
        (doubled_if(lambda n: n == 9), ["[1, 9, 16]", "2 if condition(", "one path"]),
        (doubled_if(lambda n: n // 2 == 2), ["[1, 4, 16]"]),
        (doubled_if(lambda n: n == 1), ["[1, 1, 16]", "no dynamic size is 1"]),
        (lambda net, it: net.layer(it)[:, 2], ["itself fails at the least sizes"]),
        (lambda net, it: net.lstm(it)[0], ["in lstm (LSTM), at", "net.lstm(it)", "recurrent"]),
        (lambda net, it: net.gru(it)[0], ["in gru (GRU), at", "`sizes: [7, 12]`"]),
        (lambda net, it: it * {6: 2}.get(it.shape[1], 1), ["only with fixed sizes", "{6: 2}"]),
    ],
)
def test_a_model_that_does_not_hold_over_its_bounds_is_refused(outcome, forward, expected):
    said = outcome(forward, methods=VARYING)
    assert [it for it in expected if it not in said] == [], said


def test_one_size_among_many_thousands_is_found(outcome):
    methods = {FORWARD: method(["frames"], {"frames": {"1": [2, 20_000]}})}
    assert "[1, 12345, 16]" in outcome(doubled_if(lambda n: n % 15_000 == 12_345), methods=methods)


def pads_only_what_it_cuts_off(net, frames):
    length = frames.shape[1]
    if length % 4:
        frames = functional.pad(frames, (0, 0, 0, 4 - length % 4))
    return net.layer(frames)[:, torch.arange(length)]


def takes_no_nine(net, frames):
    assert frames.shape[1] != 9
    return net.layer(frames)


def strides(net, frames):
    return functional.conv1d(frames.mT, net.layer.weight[..., None], stride=3).mT.flatten(1)


@pytest.mark.parametrize("forward", [pads_only_what_it_cuts_off, takes_no_nine, strides])
def test_a_harmless_guard_refuses_nothing(outcome, forward):
    assert list(outcome(forward, methods=VARYING)) == [FORWARD]


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda net, a, b: a.sum(1) * (2 if a.shape[1] == b.shape[1] else 1), "2 if a.shape"),
        (lambda net, a, b: (a + b) * (2 if b.shape[1] == 5 else 1), "[1, 5, 16]"),
        (lambda net, a, b: (a + b).sum(1), None),
    ],
)
def test_axes_are_varied_together_and_apart(outcome, forward, expected):
    methods = {"pair": method(dynamic={it: {"1": [1, 12]} for it in ("frames", "others")})}
    said = outcome(forward, lambda model, it: model.pair(it, it + 1), methods)
    assert expected in said if expected else list(said) == ["pair"]


def packs(net, frames):
    lengths = (frames[..., 0] > -9).sum(1)
    return net.lstm(nn.utils.rnn.pack_padded_sequence(frames, lengths, True))[1]


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda net, it: it if it.sum() > 0 else -it, "torch.where"),
        (lambda net, it: sum([it] * int(it.argmax() + 1)), "Keep the value in a tensor"),
        (lambda net, it: it[it > 0].split(2), "tensors of fixed size"),
        (packs, "the padded tensor itself"),
    ],
)
def test_the_advice_fits_what_depends_on_the_data(outcome, forward, expected):
    said = outcome(forward)
    assert "depends on the data" in said and expected in said, said


class Padded(Net):
    forward = pads_if_needed


class Windows(Net):
    def forward(self, frames):
        return self.layer(frames).unflatten(1, (-1, 4)).sum(2)


@pytest.mark.parametrize(
    ("net", "length", "axis", "expected"),
    [
        (Padded, 6, torch.export.Dim.AUTO(min=3, max=20), "the .pt2 does not hold for"),
        (Windows, 8, 4 * torch.export.Dim("windows", min=2, max=5), None),
    ],
)
def test_a_pt2s_own_guards_count_unless_it_states_them(
    outcome, tmp_path, net, length, axis, expected
):
    example = (torch.randn(1, length, 16),)
    program = torch.export.export(net().eval(), example, dynamic_shapes=({1: axis},))
    torch.export.save(program, file := str(tmp_path / "model.pt2"))
    said = outcome(methods={FORWARD: method()}, lengths=(length,), exported=file)
    assert expected in said if expected else list(said) == [FORWARD], said


@pytest.mark.parametrize(
    ("most", "stated"), [(20, {}), (None, {"frames": {"1": [3, 20]}}), (None, {})]
)
def test_a_pt2_keeps_its_bounds_and_needs_an_upper_one(outcome, tmp_path, most, stated):
    axes = ({1: torch.export.Dim("length", min=3, max=most)},)
    program = torch.export.export(Pooled().eval(), (torch.randn(1, 6, 16),), dynamic_shapes=axes)
    torch.export.save(program, file := str(tmp_path / "model.pt2"))
    found = outcome(methods={FORWARD: method(dynamic=stated)}, lengths=(4, 9), exported=file)
    if most or stated:
        assert found[FORWARD]["inputs"][0]["shape"] == [[1, 1], [3, 20], [16, 16]]
    else:
        assert "no upper bound on axis 1 of frames" in found
