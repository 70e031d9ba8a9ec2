"""What running the model finds out about its methods, and what it refuses."""

import re

import pytest
import torch
from torch import nn

from tests.fixtures.method_nets import Pooled
from tests.worker.forked import in_a_fork
from tests.worker.lowering import ANYWHERE, context_in, graph_of, invocation, method
from toolchain.protocol import EXAMPLES_FILE
from toolchain.protocol.signatures import FORWARD
from toolchain.worker.graph.export import export_model
from toolchain.worker.process.diagnosis import describe
from toolchain.worker.stages import draw, trace

VARYING = {FORWARD: method(["frames"], {"frames": {"1": [1, 12]}})}
TWO = {"encode": method(), "step": method()}
_waiting = {}  # a fork inherits what cannot be pickled


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen, self.calls, self.memory = nn.Linear(16, 16), [], 0, None
        self.cache, self.table = Cache(), torch.zeros(1, 6, 16)
        self.register_buffer("grown", torch.zeros(1, 1, 16))

    def forward(self, frames):
        return _waiting["forward"](self, frames)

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
    data = {"root": ".", "is_private": False}
    data["loader"] = invocation("tests.fixtures.method_nets:rows", lengths=lengths)
    job = {"seed": 0, "data": data, "calibration": 2, "evaluation": 0, "shapes_may_differ": True}
    graph = graph_of(folder, f"{__name__}:Net") | {"examples": str(folder / EXAMPLES_FILE)}
    driver = _waiting["driver"] and {"code": invocation(f"{__name__}:drive")["code"]}
    try:
        samples = draw.run(job, context)["calibration"]
        if not methods:
            return list(export_model(graph, ANYWHERE).methods[FORWARD].state)
        model = graph["model"] | {"methods": methods, "exported": exported}
        driver = driver and driver | {"constants": {"get_size": 3}, "most_calls": 50}
        job |= {"model": model, "driver": driver, "samples": samples, "recorded": 1}
        return trace.run(job, context)["signatures"]
    except BaseException as error:
        return describe(error, None, context.work)["message"]


@pytest.fixture
def outcome(tmp_path):
    """Without `methods`, the model is exported as a plain recipe's is."""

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


@pytest.mark.parametrize(
    ("forward", "name", "line"),
    [
        (averages, "self.memory", "net.memory = frames if"),
        (appends, "self.seen", "net.seen.append"),
        (warms_up, "self.calls", "net.calls += 1"),
        (uses_a_helper, "self.cache.total", "net.cache.total ="),
        (writes_in_place, "self.table", "by add_ in the model, at worker/test_trace.py"),
    ],
)
def test_state_in_an_attribute_is_refused_with_its_line(outcome, monkeypatch, forward, name, line):
    monkeypatch.setattr("toolchain.worker.graph.nodes._FOLDERS", re.compile("^.*/tests/"))
    said = outcome(forward)
    assert name in said and line in said and "register_buffer" in said


def test_an_attribute_that_one_method_leaves_for_another_is_refused(outcome):
    said = outcome(driver=lambda model, it: (model.encode(it), model.step(it)), methods=TWO)
    assert "plain attribute" in said and "self.memory" in said


def test_notes_counts_and_caches_in_attributes_are_no_state(outcome):
    def forward(net, frames):
        net.calls += 1
        net.seen.append(frames)
        net.memory = torch.arange(16.0) if net.memory is None else net.memory
        return net.layer(frames) + net.memory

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


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (
            lambda net, it: net.layer(it) * (2 if it.shape[1] > 8 else 1),
            "holds only for sizes from",
        ),
        (lambda net, it: sum(net.layer(row) for row in it.unbind(1)), "only for a size of 6"),
        (lambda net, it: net.layer(it) * (2 if it.shape[1] % 2 else 1), "does not do what the"),
        (lambda net, it: net.layer(it) * (2 if it.shape[1] == 1 else 1), "does not do what the"),
        (lambda net, it: net.layer(it)[:, 2], "itself fails at the least sizes"),
    ],
)
def test_a_model_that_does_not_hold_over_its_bounds_is_refused(outcome, forward, expected):
    assert expected in outcome(forward, methods=VARYING)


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
