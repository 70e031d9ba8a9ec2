"""Our tables, calibration and fixes, held against ExecuTorch's own behaviour."""

import copy
import json
import os
import random
from pathlib import Path

import pytest
import torch
from executorch.backends.qualcomm.quantizer.annotators.htp_rules import validate_16a16w_support
from executorch.backends.qualcomm.serialization.qc_schema import _soc_info_table
from torch import nn
from torchao.quantization.pt2e import MinMaxObserver

from tests.worker.forked import in_a_fork
from tests.worker.lowering import IMAGE, NO_SEARCH, graph_of, methods_of, pte_of, sampled, traced
from toolchain.catalog.backends.qnn import QNN, SOCS
from toolchain.protocol.signatures import FORWARD
from toolchain.worker.backends import qnn
from toolchain.worker.backends.qnn.patches import node_order, stamp
from toolchain.worker.backends.xnnpack.patches import shared_dynamic_input
from toolchain.worker.core.calls import Call
from toolchain.worker.passes import ranges
from toolchain.worker.passes.applying import Quantizing
from toolchain.worker.runners.emulator import EmulatorRunner
from toolchain.worker.runners.host import HostRunner
from toolchain.worker.stages import plan
from toolchain.worker.stages.set_up import backend_named


def test_the_soc_table_is_executorchs():
    theirs = {
        soc.name: (soc.value, info.htp_info.htp_arch.value, validate_16a16w_support(info))
        for soc, info in _soc_info_table.items()
    }
    ours = {
        name: (soc.model, soc.htp, QNN.why_unsupported(name, "16a16w") is None)
        for name, soc in SOCS.items()
    }
    assert ours == theirs


def compiles_fp16(folder, soc):
    graph = graph_of(folder, f"{__name__}:one_convolution", precision="fp16")
    return b"QnnBackend" in pte_of(graph, soc)


def one_convolution():
    return nn.Conv2d(3, 4, 1)


QUICK_SOCS = ("SM8550", "SM7675")


@pytest.mark.parametrize(
    "soc",
    [pytest.param(it, marks=() if it in QUICK_SOCS else pytest.mark.slow) for it in SOCS],
)
def test_the_fp16_column_is_the_compilers(tmp_path, capfd, soc):
    assert in_a_fork(compiles_fp16, tmp_path, soc) == SOCS[soc].fp16
    assert ("SocModel doesn't support FP16" in "".join(capfd.readouterr())) != SOCS[soc].fp16


def ranges_both_ways(folder, observer, backend, precision, factory):
    context, drawn, calls = sampled(folder, 7)
    graph = graph_of(folder, factory, observer=observer, backend=backend, precision=precision)
    common = traced(context, graph["model"], drawn)[1]
    plan.run(
        common | NO_SEARCH | {"draft": copy.deepcopy(graph["draft"]), "samples": drawn}, context
    )

    prepared = Quantizing(methods_of(graph), backend_named(backend), graph["draft"])
    plain = prepared.observe(ranges.OBSERVERS[observer]).methods[FORWARD].module
    for call in calls:
        plain(*call.inputs)
    scales = {}
    for name, watcher in ranges.named_calls(FORWARD, plain):
        ours = MinMaxObserver(
            dtype=watcher.dtype,
            quant_min=watcher.quant_min,
            quant_max=watcher.quant_max,
            eps=float(watcher.eps),
        )
        ours(torch.tensor(json.loads((folder / "ranges.json").read_text())[name]))
        scales[name] = [[float(it) for it in side.calculate_qparams()] for side in (ours, watcher)]
    return scales


@pytest.mark.parametrize(
    ("observer", "backend", "precision", "factory"),
    [
        ("moving-average", "qnn", "8a8w", "tests.fixtures.nets:Small"),
        ("histogram", "xnnpack", "int8", "tests.fixtures.nets:Small"),
        ("min-max", "xnnpack", "int8", "tests.fixtures.nets:Small"),
    ],
)
def test_three_processes_give_the_scales_of_a_plain_loop(
    tmp_path, observer, backend, precision, factory
):
    scales = in_a_fork(ranges_both_ways, tmp_path, observer, backend, precision, factory)
    other = [name for name, (ours, plain) in scales.items() if ours != plain]
    assert len(scales) >= 5 and other == (["linear"] if observer == "histogram" else []), scales
    if other:  # an output is never clipped
        whole = in_a_fork(ranges_both_ways, tmp_path, "min-max", backend, precision, factory)
        assert scales["linear"][0] == whole["linear"][1]


class Spiky(torch.nn.Module):
    """Every sample has a few large features, and the answer follows them."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.features, self.score = torch.nn.Conv2d(3, 32, 3), torch.nn.Conv2d(32, 1, 1)
        self.score.weight.data.fill_(1)

    def forward(self, image):
        return self.score((3 * self.features(image)).exp())


def test_a_histogram_does_not_clip_what_leads_to_a_peak(tmp_path):
    given = ("xnnpack", "int8", f"{__name__}:Spiky")
    ours, plain = in_a_fork(ranges_both_ways, tmp_path, "histogram", *given)["exp"]
    whole, _ = in_a_fork(ranges_both_ways, tmp_path, "min-max", *given)["exp"]
    assert ours == whole and plain[0] < 0.95 * whole[0]


def lowered_with_stamp(graph, kind):
    if kind == "clock":
        stamp.restamped = lambda payload: payload
    if kind == "zero":
        stamp.restamped = lambda payload: payload[:4] + bytes(8) + payload[12:]
    return pte_of(graph)


def answers(files):
    runners = [HostRunner(file) for file in files]
    return [runner.answer(Call(FORWARD, (IMAGE,)))[0].tolist() for runner in runners]


def cores_of_the_threads():
    return {
        frozenset(os.sched_getaffinity(int(it.name))) for it in Path("/proc/self/task").iterdir()
    }


def cores_around_a_call(file):
    runner, answer, during = EmulatorRunner(file), HostRunner.answer, []
    HostRunner.answer = lambda *given: (answer(*given), during.extend(cores_of_the_threads()))[0]
    runner.answer(Call(FORWARD, (IMAGE,)))
    return during, cores_of_the_threads()


def test_the_emulator_keeps_to_one_core_only_while_it_answers(tmp_path):
    graph = graph_of(tmp_path, f"{__name__}:one_convolution")
    (file := tmp_path / "one.pte").write_bytes(in_a_fork(pte_of, graph))
    during, after = in_a_fork(cores_around_a_call, file)
    assert [*map(len, during)] == [1] and after == {frozenset(os.sched_getaffinity(0))}


@pytest.mark.parametrize(("stamp", "who_answers"), [("hash", [0, 1]), ("zero", [0, 0])])
def test_two_qnn_files_in_one_process_give_their_own_answers(tmp_path, stamp, who_answers):
    files = [tmp_path / "first.pte", tmp_path / "second.pte"]
    for seed, file in enumerate(files):
        graph = graph_of(tmp_path, f"{__name__}:one_convolution", seed)
        file.write_bytes(in_a_fork(lowered_with_stamp, graph, stamp))
    alone = [in_a_fork(answers, [file])[0] for file in files]
    assert alone[0] != alone[1]
    assert in_a_fork(answers, files) == [alone[it] for it in who_answers]


@pytest.mark.parametrize(("stamp", "distinct"), [("hash", 1), ("clock", 2)])
def test_the_clock_stamp_is_what_makes_two_files_differ(tmp_path, stamp, distinct):
    graph = graph_of(tmp_path, f"{__name__}:one_convolution")
    assert len({in_a_fork(lowered_with_stamp, graph, stamp) for _ in range(2)}) == distinct


class Branches(nn.Module):
    """One tensor whose users each need a transpose of their own."""

    def __init__(self):
        super().__init__()
        self.stem, self.side = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1)
        self.left, self.right = nn.Linear(14, 3), nn.Linear(14, 3)

    def forward(self, image):
        features = self.stem(image)
        branches = [self.side(features), features.sigmoid(), features.tanh()]
        return (
            self.left(branches[1]),
            self.right(branches[2]),
            features.flatten(),
            branches[0] + features,
        )


def lowered_at_other_addresses(graph, salt, is_fixed):
    """Hashing nodes at random shuffles every set of them, as other memory addresses would."""
    hashes, generator = {}, random.Random(salt)
    torch.fx.Node.__hash__ = lambda node: hashes.setdefault(id(node), generator.getrandbits(60))
    if not is_fixed:
        node_order.apply = lambda: None
    return pte_of(graph)


@pytest.mark.parametrize(
    ("backend", "precision", "is_fixed"),
    [
        ("qnn", "8a8w", True),
        ("qnn", "8a8w", False),
        pytest.param("xnnpack", "int8", True, marks=pytest.mark.slow),
    ],
)
def test_memory_addresses_change_no_byte(tmp_path, backend, precision, is_fixed):
    graph = graph_of(tmp_path, f"{__name__}:Branches", backend=backend, precision=precision)
    salts = range(3 if is_fixed else 16)  # a few shuffles may agree by chance
    files = (in_a_fork(lowered_at_other_addresses, graph, salt, is_fixed) for salt in salts)
    first = next(files)
    assert all(it == first for it in files) == is_fixed


class Siblings(nn.Module):
    def __init__(self, stride=1):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU())
        self.narrow, self.wide = nn.Conv2d(8, 8, 1, stride), nn.Conv2d(8, 8, 3, stride, 1)

    def forward(self, image):
        features = self.stem(image)
        return self.narrow(features) + self.wide(features)


def strided_siblings():
    return Siblings(stride=2)


def dynamic_file_and_sqnr(folder, factory, is_fixed):
    if not is_fixed:
        shared_dynamic_input.separate_readers = lambda module: None
    graph = graph_of(folder, f"{__name__}:{factory}", backend="xnnpack", precision="int8-dynamic")
    (file := folder / "model.pte").write_bytes(pte_of(graph))
    with torch.no_grad():
        (expected,) = methods_of(graph)[FORWARD].module(IMAGE)
        (actual,) = HostRunner(file).answer(Call(FORWARD, (IMAGE,)))
    return file.read_bytes(), float(20 * (expected.norm() / (expected - actual).norm()).log10())


@pytest.mark.parametrize(("is_fixed", "least", "most"), [(True, 40, 60), (False, 0, 20)])
def test_a_pointwise_convolution_does_not_ruin_its_sibling(tmp_path, is_fixed, least, most):
    assert least < in_a_fork(dynamic_file_and_sqnr, tmp_path, "Siblings", is_fixed)[1] < most


def test_siblings_that_were_right_keep_their_bytes(tmp_path):
    fixed, plain = (
        in_a_fork(dynamic_file_and_sqnr, tmp_path, "strided_siblings", it) for it in (True, False)
    )
    assert fixed == plain and fixed[1] > 40


@pytest.mark.parametrize(
    ("pin", "expected"),
    [
        ("2.51.0", True),
        ("2.51", True),
        ("2.51.0.260929", True),
        ("2.5", False),
        ("2.51.0.250724", False),
    ],
)
def test_a_build_id_is_matched_against_the_pin(pin, expected):
    assert qnn.is_release("v2.51.0.260929181845", pin) == expected
