"""The parts of the search, each against torch or against a value that is known."""

import copy
import json

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn

from tests.fixtures.search_nets import FaintGates
from tests.worker.forked import in_a_fork
from tests.worker.lowering import IMAGE, SDK, context_in, graph_of, methods_of, sampled, traced
from toolchain.protocol import JOURNAL_SUFFIX, PLAN_FILE
from toolchain.worker.core.journal import Journal
from toolchain.worker.graph import kernels
from toolchain.worker.graph.gradients import DifferentiableInterpreter
from toolchain.worker.graph.nodes import op_name
from toolchain.worker.graph.observers import observer_calls, watched
from toolchain.worker.passes.accuracy import held_out, yardstick
from toolchain.worker.passes.accuracy.mixing import error_for
from toolchain.worker.passes.accuracy.regions import regions_of, rescale
from toolchain.worker.passes.accuracy.trials import Trials
from toolchain.worker.passes.applying import Quantizing
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.stages import plan
from toolchain.worker.stages.set_up import set_up_backend

NETS = "tests.fixtures.search_nets"


def graph(model, example):
    return torch.export.export(model.eval(), (example,)).module(check_guards=False)


@pytest.mark.parametrize(("classes", "spread"), [(2, 3), (10, 3), (1000, 3), (1000, 6)])
def test_the_yardstick_foretells_the_regret_of_noise(classes, spread):
    torch.manual_seed(0)
    scores = spread * torch.randn(20_000_000 // (classes + 100), classes)
    noise, chances = 0.2 * torch.randn_like(scores), scores.softmax(1)
    kept = chances.gather(1, (scores + noise).argmax(1, keepdim=True))[:, 0]
    regret = float(100 * (chances.amax(1) - kept).mean())
    foretold = float(yardstick._between_rivals(scores, noise).square().sum())
    assert 1 / 1.5 < foretold / regret < 1.5  # which the margin of the first aim covers


def test_the_yardstick_foretells_what_a_cosine_loses():
    torch.manual_seed(0)
    vector, noise = torch.randn(300), 0.05 * torch.randn(300)
    lost = 1 - float(torch.cosine_similarity(vector, vector + noise, 0))
    assert float(yardstick._across(vector, noise).square().sum()) / 2 == pytest.approx(lost, 0.03)
    assert float(yardstick._across(vector, vector / 2).norm()) < 1e-6


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(pairs(1, 12), pairs(1, 4), pairs(1, 3), pairs(0, 5), pairs(1, 5), st.sampled_from([1, 4]))
def test_a_convolutions_gradient_matches_torchs(size, kernel, stride, padding, dilation, groups):
    assume(all(size[n] + 2 * padding[n] > dilation[n] * (kernel[n] - 1) for n in (0, 1)))
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(4, 8, kernel, stride, padding, dilation, groups), nn.SiLU(True))
    image = torch.randn(2, 4, *size)
    pinned = DifferentiableInterpreter(graph(model, image), onednn=True)
    results = pinned.with_gradients((image.requires_grad_(),))[0], model(image)
    found, wanted = (torch.autograd.grad(it.square().sum(), image) for it in results)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_layouts_past_the_limit_are_not_kept_and_change_no_bit(monkeypatch):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 128, 1), nn.Conv2d(128, 128, 3), nn.Conv2d(128, 4, 3, 2))
    image, found = torch.randn(1, 3, 26, 26, requires_grad=True), []
    for limit, kept in ((2**30, 3), (2**15, 2), (0, 0)):
        monkeypatch.setattr(kernels, "_KEPT_BYTES", limit)
        pinned = DifferentiableInterpreter(graph(model, image), onednn=True)
        (result,) = pinned.with_gradients((image,))
        found.append((result, *torch.autograd.grad(result.square().sum(), image)))
        assert len(pinned._convolutions) == len(pinned._backwards) == kept
    assert all(all(map(torch.equal, it, found[0])) for it in found)


def test_tensors_come_back_from_helpers_with_all_their_bits(tmp_path):
    tensors = [torch.randn(3, 2).T, torch.tensor(0.1, dtype=torch.float64), torch.zeros(0, 2).int()]
    back = fan_out(lambda some: ({"own": [it]} for it in some), tensors, context_in(tmp_path))
    torch.testing.assert_close([it["own"][0] for it in back], tensors, atol=0, rtol=0)


class Excited(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.gate, self.last = (nn.Conv2d(it, 6, 1) for it in (3, 6, 6))

    def forward(self, image):
        features = nn.functional.silu(self.first(image))
        return self.last(features * self.gate(features.mean((2, 3), keepdim=True)).sigmoid())


class Residual(Excited):
    def forward(self, image):
        features = self.first(image).relu()
        return self.gate(features) + features


def with_statistics(norm):
    for stored in (norm.weight, norm.bias, getattr(norm, "running_mean", norm.bias)):
        stored.data = torch.randn_like(stored)
    return norm


def between(*steps):
    return nn.Sequential(nn.Conv2d(3, 6, 3), *steps, nn.Conv2d(6, 4, 3, padding=1, groups=2))


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (between(with_statistics(nn.BatchNorm2d(6)), nn.ReLU(True), nn.MaxPool2d(2)), 1),
        (between(nn.Hardswish(True)), 1),
        (between(nn.LeakyReLU(), nn.Conv2d(6, 6, 3, groups=6), nn.SiLU()), 2),
        (Excited(), 1),
        (nn.Sequential(with_statistics(nn.LayerNorm(16)), nn.Dropout(), nn.Linear(16, 5)), 1),
        (nn.Sequential(nn.Conv2d(3, 6, 3), nn.AvgPool2d(14), nn.Flatten(), nn.Linear(6, 2)), 1),
        (nn.Sequential(nn.Conv2d(3, 14, 3), nn.Linear(14, 2)), 0),
        (between(nn.ReLU6()), 0),
        (between(nn.GELU()), 0),
        (Residual(), 0),
    ],
)  # fmt: skip
def test_scaling_a_regions_channels_changes_no_answer(model, count):
    torch.manual_seed(0)
    module, wanted = graph(model, IMAGE), model(IMAGE).detach()
    regions = list(regions_of(module))
    assert len(regions) == count
    for region in regions:
        channels = region.start.meta["val"].shape[region.axes[region.start]]
        rescale(module, region, 0.05 + torch.rand(channels))
    module.recompile()
    torch.testing.assert_close(module(IMAGE), wanted, atol=1e-5, rtol=1e-4)
    assert torch.equal(model(IMAGE), wanted)


def test_scaling_a_hardsigmoid_changes_no_answer_until_it_is_full():
    wanted = (model := FaintGates())(IMAGE).detach()
    for scale, is_alike in ((0.1, True), (0.002, False)):
        module = graph(model, IMAGE)
        (region,) = [it for it in regions_of(module) if it.hard_sigmoid]
        rescale(module, region, torch.tensor([1, *[scale] * 7]))
        module.recompile()
        assert torch.allclose(module(IMAGE), wanted, atol=1e-4) == is_alike


def steps_off(folder):
    job = graph_of(folder, f"{NETS}:HardGate", repairs=["saturation"])
    prepared = Quantizing(methods_of(job), set_up_backend("qnn", SDK), job["draft"]).observe()
    prepared.methods["forward"].module(IMAGE)
    module = prepared.calibrate().methods["forward"].module
    before = next(it for node, it in observer_calls(module) if op_name(watched(node)) == "conv2d")
    scale, zero = before.calculate_qparams()
    steps = 256 * nn.functional.hardsigmoid((torch.arange(256) - zero) * scale)
    return float((steps - torch.arange(256)).abs().max())


def test_each_code_before_a_hardsigmoid_gives_a_whole_code_after_it(tmp_path):
    assert in_a_fork(steps_off, tmp_path) < 1e-3


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.floats(0.3, 3), st.floats(0.01, 100), st.floats(0.1, 0.9))
def test_two_trials_tell_the_error_that_gives_a_share(power, factor, error):
    known = [(it, factor * it**power) for it in (1, 0.05)]
    assert error_for(factor * error**power, *known) == pytest.approx(error)
    assert error_for(factor * error, known[0]) == pytest.approx(error)


def first_range(folder, backend, repairs):
    job = graph_of(folder, f"{NETS}:Sixes", backend=backend, repairs=repairs)
    prepared = Quantizing(methods_of(job), set_up_backend(backend, SDK), job["draft"]).observe()
    (module := prepared.methods["forward"].module)(IMAGE)
    prepared.calibrate()
    first = next(it for node, it in observer_calls(module) if op_name(watched(node)) == "conv2d")
    return [float(first.min_val), float(first.max_val)]


@pytest.mark.parametrize("backend", ["qnn", "xnnpack"])
def test_a_range_before_a_relu6_ends_where_that_is_flat(tmp_path, backend):
    assert in_a_fork(first_range, tmp_path, backend, ["saturation"]) == [0, 6]
    assert in_a_fork(first_range, tmp_path, backend, [])[1] > 60


def test_a_journal_keeps_whole_lines_and_drops_damaged_ones(tmp_path):
    first = Journal(file := tmp_path / "journal")
    assert [first.once(it, lambda it=it: [it]) for it in "abca"] == [["a"], ["b"], ["c"], ["a"]]
    file.write_bytes(file.read_bytes().replace(b'["b"]', b'["x"]')[:-3])
    assert [Journal(file).once(it, lambda: "anew") for it in "abc"] == [["a"], "anew", "anew"]
    assert Journal(file).once("c", pytest.fail) == "anew"


def searched(folder, factory, backend, args=(), aim=0.6, most_trials=40, stops_at=None, count=12):
    (folder := folder / "work").mkdir(exist_ok=True)
    context, drawn, _ = sampled(folder, count)
    has = ("trials", "an aim")
    options = {"observer": None, "has": has, "repairs": ["biases", "saturation"]}
    job = graph_of(folder, f"{NETS}:{factory}", backend=backend, **options)
    job["model"]["factory"]["args"] = json.dumps(dict(args))
    common = traced(context, job["model"], drawn)[1]
    wider = {"qnn": ["16a8w", "16a16w"], "xnnpack": ["int8-dynamic", "fp32"]}[backend]
    search = {"gates": {"min_sqnr_db": 25}, "slices": {}, "wider": wider}
    search["most_trials"] = most_trials
    runs, run = [], Trials._run

    def counted(trials, tried):
        if len(runs) == stops_at:
            raise InterruptedError
        runs.append(tried)
        return run(trials, tried)

    Trials._run = counted
    asked = {"draft": copy.deepcopy(job["draft"]), "samples": drawn, "search": search, "aim": aim}
    trials = plan.run(common | asked, context)["search"]["trials"]
    passes = json.loads((folder / PLAN_FILE).read_text())["passes"]
    found = {it["name"]: it.get("found") for it in passes}
    return [it for it in trials if it["is_kept"]], found, len(runs)


@pytest.mark.parametrize(
    ("backend", "activation", "step"),
    [("xnnpack", "ReLU", "equalization"), ("qnn", "Hardswish", "gated equalization")],
)
def test_uneven_channels_are_evened_out_at_eight_bits(tmp_path, backend, activation, step):
    kept, found, _ = in_a_fork(searched, tmp_path, "Uneven", backend, {"activation": activation})
    assert kept[1]["step"] == step and kept[1]["share"] < kept[0]["share"] / 10
    assert kept[-1]["share"] <= 0.6 and kept[-1]["wide_share"] == 0
    scales = found[step.replace(" ", "_")]["conv2d"]
    assert scales[0] == 255 and max(scales[1:]) < 64


@pytest.mark.parametrize(("count", "is_scaled"), [(64, True), (12, False)])
def test_faint_gates_are_opened_if_enough_samples_show_their_peaks(tmp_path, count, is_scaled):
    kept, found, _ = in_a_fork(searched, tmp_path, "FaintGates", "qnn", (), 0.6, 40, None, count)
    scales = (found["equalization"] or {}).get("conv2d_1")
    assert bool(scales) == is_scaled
    if is_scaled:
        assert scales[0] > 200 and max(scales[1:]) < 32
        assert kept[0]["share"] > 2 and kept[-1]["share"] <= 0.6 and kept[-1]["wide_share"] == 0


def test_a_search_that_was_cut_off_goes_on_to_the_same_plan(tmp_path):
    whole = in_a_fork(searched, tmp_path, "OnAPedestal", "qnn")
    assert whole[0][0]["share"] > 10 and whole[0][-1]["share"] <= 0.6
    assert {"conv2d", "conv2d_1"} <= whole[1]["mixing"].keys() and whole[0][-1]["wide_share"] < 25
    (tmp_path / "work").with_suffix(JOURNAL_SUFFIX).unlink()
    with pytest.raises(InterruptedError):
        in_a_fork(searched, tmp_path, "OnAPedestal", "qnn", (), 0.6, 40, 2)
    assert in_a_fork(searched, tmp_path, "OnAPedestal", "qnn") == (*whole[:2], whole[2] - 2)


def steps_near_the_budget(folder, work):
    held_out._WORK = work
    return [it["step"] for it in searched(folder, "Uneven", "xnnpack", {"times": 22}, None)[0]]


def test_a_large_model_within_its_budget_is_spared_the_passes(tmp_path):
    assert "equalization" in in_a_fork(steps_near_the_budget, tmp_path, 1e12)
    (tmp_path / "work").with_suffix(JOURNAL_SUFFIX).unlink()
    assert in_a_fork(steps_near_the_budget, tmp_path, 1) == ["start"]


def test_a_small_limit_is_kept_and_goes_to_the_precisions(tmp_path):
    kept, found, _ = in_a_fork(searched, tmp_path, "OnAPedestal", "xnnpack", (), 0.6, 5)
    assert [it["step"] for it in kept] == ["start", "mixing"] and kept[-1]["share"] <= 0.6
    assert set(found["mixing"].values()) == {"fp32"} and found["clipping"] is None
    lines = (tmp_path / "work").with_suffix(JOURNAL_SUFFIX).read_text().split("\n")
    assert len([*filter(None, lines)]) <= 5 + 2  # with the two passes that calibrate
