"""Files with several methods, state or dynamic shapes, checked as an app would load them."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.docs import ROOT, blocks
from tests.in_environment import locked_environment
from tests.project import CPU, FP32, NPU
from toolchain.worker.process.system import memory_field

WIDE = NPU | {"precision": "16a8w"}
DECODER = {
    "factory": "method_nets.py:Decoder",
    "driver": "method_nets.py:generate",
    "methods": {
        "prefill": {"inputs": ["tokens"], "dynamic": {"tokens": {1: [1, 12]}}},
        "decode": {"inputs": ["token", "position"]},
    },
    "constants": {"get_context": 32, "get_ids": [1, 2]},
}
PROMPTS = {"loader": "method_nets.py:prompts", "metric": "method_nets.py:distinct_tokens"}
ECHO = {
    "factory": "method_nets.py:Echo",
    "driver": "method_nets.py:push_and_read",
    "methods": {"push": {}, "read": {}, "clear": {}},
}
ROWS = {"loader": "method_nets.py:rows"}
MORE_ROWS = ROWS | {"calibration": 64}
TWICE = {"factory": "method_nets.py:Twice"}
BOTH = TWICE | {"driver": "method_nets.py:call_both", "methods": {"forward": {}, "last": {}}}
POOLED = {
    "factory": "method_nets.py:Pooled",
    "methods": {"forward": {"dynamic": {"frames": {1: [1, 40]}}}},
}


def plainly(project, check):
    files = [f"dist/small/{it['file']}" for it in project.artifacts().values()]
    with locked_environment("resnet18") as (python, variables, _):
        variables["PYTHONPATH"] = str(project.folder)
        command = [*python, "plain_checks.py", check, *files]
        said = subprocess.check_output(command, cwd=project.folder, env=variables, text=True)
    return dict(zip(project.artifacts(), json.loads(said.splitlines()[-1]), strict=True))


@pytest.fixture(scope="session")
def decoder(once):
    def prepare(project):
        targets = {"float": FP32, "npu": WIDE | {"sizes": [4]}}
        project.recipe(model=DECODER, data=PROMPTS | {"calibration": 12}, targets=targets)
        project.build("--jobs", "2")

    return once("decoder", prepare)


def test_a_decoder_with_a_cache_matches_float_over_16_steps(decoder):
    found = plainly(decoder, "decoder")
    assert found["float"]["db"] > 80 and found["npu"]["db"] > 15
    assert found["float"]["db_without_a_cache"] < 6
    assert found["float"]["constants"] == found["npu"]["constants"] == [[32], [1, 2]]


def test_the_record_covers_every_method(decoder):
    artifact = decoder.artifacts()["float"]
    prefill, decode = artifact["methods"]
    assert prefill["dynamic"] == {"tokens": {"1": [1, 12]}}
    assert decode["inputs"] == ["token", "position"]
    assert prefill["state"] == decode["state"] == ["layer.keys", "layer.values"]
    figures = artifact["evaluation"]["pte"]
    assert list(figures["outputs"]) == [
        "prefill/0",
        "decode/0",
        "prefill/0[least]",
        "prefill/0[most]",
    ]
    assert figures["scored_samples"] == 2 and figures["metrics"] == figures["reference_metrics"]
    assert "tokens: int64 [1, 1 to 12]" in (decoder.folder / "dist/small/report.html").read_text()
    shown = decoder.run("inspect", "dist/small/small-npu-SM8550.pte").stdout
    assert "method prefill_4" in shown and "method decode" in shown and "int = 32" in shown


@pytest.mark.slow
def test_a_decoder_gives_the_same_record_under_any_jobs_and_rebuilds(project):
    targets = {"cpu": CPU | {"observer": "min-max"}, "npu": WIDE | {"sizes": [4, 8]}}
    project.recipe(model=DECODER, data=PROMPTS | {"evaluation": 3}, targets=targets)
    project.build("--jobs", "1")
    project.build("--jobs", "2", "--no-cache", "--out", "again")
    assert project.manifest() | {"run": None} == project.manifest(out="again") | {"run": None}
    said = project.run("verify", "dist/small", "--rebuild", "--executor", "native").stdout
    assert said.split() == ["small-cpu.pte", "identical", "small-npu-SM8550.pte", "identical"]


@pytest.mark.parametrize(
    ("target", "least"),
    [
        (NPU | {"precision": "fp16"}, 50),
        pytest.param(FP32, 80, marks=pytest.mark.slow),
        pytest.param(CPU, 20, marks=pytest.mark.slow),
        pytest.param(WIDE, 20, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_shared_state_starts_right_and_stays_right(project, target, least):
    driver = "def drive(model, frames):\n    model.read()\n    return push_and_read(model, frames)"
    (project.folder / "app.py").write_text(f"from method_nets import push_and_read\n{driver}")
    model = ECHO | {"driver": "app.py:drive"}
    project.recipe(model=model, data=ROWS | {"calibration": 30}, targets={"one": target})
    project.build()
    assert plainly(project, "echo")["one"]["db"] > least


@pytest.mark.slow
def test_state_without_a_driver_is_checked_over_several_calls(project):
    (project.folder / "level.py").write_text(
        "import method_nets\n\nclass Level(method_nets.Echo):\n    forward = method_nets.Echo.push"
    )
    data = ROWS | {"loader": "loaders.py:single_rows"}
    project.recipe(model={"factory": "level.py:Level"}, data=data, targets={"cpu": CPU})
    assert "Add a `model.driver`" in project.build().stderr
    outputs = project.artifacts()["cpu"]["evaluation"]["pte"]["outputs"]
    assert min(outputs[name]["sqnr_db"] for name in ("echo", "echo[later]", "oldest[later]")) > 20


@pytest.mark.slow
def test_two_methods_store_their_weights_once(project):
    targets = {"cpu": CPU | {"observer": "min-max"}}
    project.recipe("one", model=TWICE, data=ROWS, targets=targets)
    project.build(name="one")
    project.recipe(model=BOTH, data=ROWS, targets=targets)
    assert "from only 6 of the samples" in project.build(status=4).stderr  # one row each for `last`
    project.recipe(model=BOTH, data=MORE_ROWS, targets=targets, gates={"max_partitions": 1})
    project.build()
    assert project.artifacts()["cpu"]["bytes"] <= 1.1 * project.artifacts("one")["cpu"]["bytes"]


@pytest.mark.slow
def test_a_file_that_shares_weights_is_judged_by_its_twin(project):
    targets = {"apart": WIDE, "shared": WIDE | {"share_weights": True}}
    project.recipe(model=BOTH, data=ROWS, targets=targets)
    assert "those of a twin" in project.build().stderr
    apart, shared = project.artifacts().values()
    assert shared["judged_twin"] == apart["sha256"] and apart["judged_twin"] is None
    assert shared["bytes"] < 0.65 * apart["bytes"]
    said = project.run("verify", "dist/small", "--rebuild", "--executor", "native").stdout
    assert said.split()[1::2] == ["identical", "identical"]


@pytest.mark.slow
def test_samples_of_any_length_give_a_file_that_takes_any(project):
    data = ROWS | {"args": {"lengths": [5, 9, 16, 23]}}
    project.recipe(model=POOLED, data=data, targets={"cpu": CPU | {"precision": "int8-dynamic"}})
    project.build()
    assert plainly(project, "pooled")["cpu"]["db"] > 30


def peak_allocated_by_a_build(project):
    """The manifest's peak counts a share of the libraries, which any other test's worker halves."""
    peak = 0
    with ThreadPoolExecutor() as pool:
        build = pool.submit(project.build, "--jobs", "1")
        while not build.done():
            pids = [int(process.name) for process in project.processes()]
            peak = max(peak, sum(memory_field(pid, "smaps_rollup", "Pss_Anon") for pid in pids))
            time.sleep(0.1)
        build.result()
    return peak


@pytest.mark.slow
def test_memory_does_not_grow_with_ten_times_the_samples(project):
    peaks = []
    for times in (1, 10):
        data = PROMPTS | {"calibration": 100 * times, "evaluation": 8 * times}
        targets = {"cpu": CPU | {"observer": "min-max"}, "npu": WIDE | {"sizes": [4]}}
        project.recipe(model=DECODER, data=data, targets=targets)
        peaks.append(peak_allocated_by_a_build(project))
        assert len(project.manifest()["calibration"]["samples"]) == 100 * times
        assert project.manifest()["run"]["warnings"] == []
    assert peaks[1] < 1.05 * peaks[0]


@pytest.mark.parametrize("target", ["cpu", "npu"])
@pytest.mark.slow
def test_the_manuals_encoder_and_decoder_build(project, target):
    for text in (
        *blocks(ROOT / "docs/how-to/methods.md", "python"),
        *blocks(ROOT / "docs/how-to/methods.md", "yaml"),
    ):
        (project.folder / text.split()[1]).write_text(text)
    project.build("--target", target, name="speech")
    artifact = project.artifacts("speech")[target]
    sized = ["encode_16", "encode_50", "step_16", "step_50"]
    assert [it["name"] for it in artifact["methods"]] == (
        sized if target == "npu" else ["encode", "step"]
    )
    assert artifact["sqnr_db"] > 20


@pytest.mark.slow
def test_the_shipped_voice_detector_hears_speech(project):
    project.run("build", "silero-vad", "--locked", "--executor", "native")
    for artifact in project.artifacts("silero-vad").values():
        assert artifact["evaluation"]["pte"]["metrics"]["metric"] > 95
