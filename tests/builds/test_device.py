"""`ptebuild device` through a real adb and adbd, with the runner linked against the wheel."""

import hashlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.builds.hub_recipes import EIGHT
from tests.builds.test_methods import DECODER, ECHO, PROMPTS, ROWS, WIDE
from tests.builds.test_privacy import PHOTOS, leaks
from tests.phone.programs import link_runner, unpack_adb, why_not_here
from tests.phone.stand_in import PORT, stand_in, wait_until
from tests.project import COMMAND, CPU, FP32
from tests.voc_tree import noise_png
from toolchain.devices.tools import RUNNER_FILE
from toolchain.output.folder import publish
from toolchain.output.manifest import read_manifest

pytestmark = pytest.mark.slow
NPU_FILE, CPU_FILE = "small-npu-SM8550.pte", "small-cpu.pte"


@pytest.fixture(scope="session")
def programs(once):
    if why := why_not_here():
        pytest.skip(why)

    def prepare(project):
        unpack_adb(project.folder / "adb")
        (project.folder / "environment").symlink_to(link_runner(project.folder / "runner"))

    return once("programs", prepare).folder


@pytest.fixture
def phone(programs, project, tmp_path):
    """Not yet plugged in. The project finds only its adb."""
    with stand_in(tmp_path / "phone", programs / "adb", (programs / "environment").resolve()) as it:
        project.variables["PATH"] = f"{it.path}:{os.environ['PATH']}"
        project.variables |= {"PTEBUILD_RUNNER": str(programs / "runner"), "ANDROID_SERIAL": ""}
        yield it


def device(project, *flags, output="dist/small", status=0):
    return project.run("device", output, "--executor", "native", *flags, status=status)


def files_in(said):
    return {it["target"]: it for it in json.loads(said.stdout)["files"]}


def left_on(phone):
    files = (it for it in phone.storage.rglob("*") if it.is_file())
    return {it.relative_to(phone.storage / "ptebuild").as_posix() for it in files}


def test_both_backends_answer_as_they_did_in_the_build(warm, phone):
    phone.plug_in()
    said = device(warm, "--json")
    files = files_in(said)
    assert list(files) == ["npu", "cpu", "float"]
    for target, built in warm.artifacts().items():
        found = files[target]
        assert found["status"] == "passed" and found["sha256"] == built["sha256"]
        assert min(found["sqnr_db"], 100) == pytest.approx(min(built["sqnr_db"], 100), abs=0.1)
        (latency,) = found["latencies"]
        assert 0 < latency["median_ms"] <= latency["p90_ms"] and latency["calls"] >= 2
        assert found["tokens_per_second"] is None
        assert found["load_ms"] > 0 and found["peak_memory_bytes"] > 2**20
    assert "whose times say nothing" in said.stderr
    saved = warm.folder / "dist/small.device-Stand-in-SM8550P.json"
    assert json.loads(saved.read_text()) == json.loads(said.stdout)
    warm.run("verify", "dist/small")
    assert {it.partition("/")[0] for it in left_on(phone)} == {"tools", "models"}

    damaged = phone.storage / "ptebuild/models" / CPU_FILE
    before = damaged.stat()
    damaged.write_bytes(bytes(before.st_size))
    os.utime(damaged, ns=(before.st_atime_ns, before.st_mtime_ns))
    said = device(warm, "--max-latency", "0.001ms", "--clean", status=4)
    pushed = re.findall(r"^push (\S+): done", said.stderr, re.MULTILINE)
    assert {it for it in pushed if not it.startswith("run/")} == {f"models/{CPU_FILE}"}
    assert "too slow" in said.stdout and "the most is 0.001 ms" in said.stderr
    assert not any(phone.storage.iterdir())


def test_a_private_output_is_checked_and_no_name_leaves_the_machine(project, phone):
    for number in range(8):
        (project.folder / f"data/patient {number}.png").write_bytes(noise_png(number))
    project.recipe(data=PHOTOS | {"private": True})
    project.build("--jobs", "1")
    phone.plug_in()
    assert files_in(device(project, "--json"))["cpu"]["status"] == "passed"
    device(project, "--bundle", "bundle")
    (project.folder / "bundle/ptebuild/tools" / RUNNER_FILE).unlink()  # linked on this machine
    assert not leaks(project, project.folder / "dist", project.folder / "bundle")


def test_state_is_shared_between_methods_and_reset_between_samples(project, phone):
    data = ROWS | {"calibration": 30, "evaluation": 3}
    project.recipe(model=ECHO, data=data, targets={"cpu": CPU, "npu": WIDE})
    project.build()
    phone.plug_in()
    for target, found in files_in(device(project, "--json")).items():
        built = project.artifacts()[target]
        assert (
            found["sqnr_db"] == pytest.approx(built["sqnr_db"], abs=0.1) and built["sqnr_db"] > 20
        )
        assert {it["method"] for it in found["latencies"]} == {"push", "read", "clear"}


def test_a_decoder_with_dynamic_shapes_is_judged_even_if_the_build_was_not(project, phone):
    data = PROMPTS | {"calibration": 12, "evaluation": 0}
    project.recipe(model=DECODER, data=data, targets={"float": FP32})
    project.build()
    phone.plug_in()
    found = files_in(device(project, "--json"))["float"]
    assert found["sqnr_db"] > 80 and found["sqnr_db_in_the_build"] is None
    assert found["accuracy"]["metrics"] == found["accuracy"]["reference_metrics"] != {}
    prefills = [it["shapes"] for it in found["latencies"] if it["method"] == "prefill"]
    assert (prefills[0], prefills[-1]) == ([[1, 1]], [[1, 12]])


def test_a_driver_that_feeds_answers_back_is_judged_without_its_metric(project, phone):
    (project.folder / "app.py").write_text(
        "def drive(model, frames):\n    return model(model(frames)[..., :16])\n\n"
        "def metric(outputs, label):\n    return 1.0\n"
    )
    model = {"factory": "method_nets.py:Twice", "driver": "app.py:drive"}
    project.recipe(model=model, data=ROWS | {"metric": "app.py:metric"}, gates={"min_metric": 1})
    project.build()
    phone.plug_in()
    said = device(project, "--json")
    found = files_in(said)["cpu"]
    assert "and no metric" in said.stderr and found["accuracy"]["metrics"] == {}
    assert found["sqnr_db"] == pytest.approx(found["sqnr_db_in_the_build"], abs=0.1)


@pytest.mark.parametrize(
    ("name", "task"), [("gpt2", "text-generation"), ("whisper", "automatic-speech-recognition")]
)
def test_a_model_that_writes_tokens_is_judged_by_them(project, hub_recipe, phone, name, task):
    hub_recipe(name, task, EIGHT, evaluation=5)
    project.build()
    link_runner(project.folder / "runner", with_language_kernels=True)
    phone.plug_in()
    found = files_in(device(project, "--runner", "runner", "--json"))["one"]
    assert found["sqnr_db"] == pytest.approx(found["sqnr_db_in_the_build"], abs=0.5)
    assert "same_tokens" in [it["gate"] for it in found["gates"]]
    rates = found["tokens_per_second"]
    assert rates["decode"] > 0 and bool(rates["prefill"]) == (name == "gpt2")


@pytest.mark.parametrize(
    ("name", "task", "precision"),
    [("gemma3", "text-generation", "16a8w"), ("whisper", "automatic-speech-recognition", "fp16")],
)
def test_the_runner_holds_a_cache_as_the_build_did(
    project, hub_recipe, phone, name, task, precision
):
    hub_recipe(name, task, {"backend": "qnn", "soc": ["SM8550"], "precision": precision})
    project.build("--jobs", "1")
    phone.plug_in()
    said = device(project).stdout
    (saved,) = project.folder.glob("dist/small.device-*.json")
    (found,) = json.loads(saved.read_text())["files"]
    assert found["sqnr_db"] == pytest.approx(found["sqnr_db_in_the_build"], abs=0.01)
    assert found["tokens_per_second"]["prefill_chunk"] == (6 if name == "gemma3" else None)
    assert said.count("tokens/s") == (2 if name == "gemma3" else 1)


def recorded_again(project, file, content):
    """An output whose record vouches for other bytes, so that only running it can tell."""
    output = project.folder / "dist/small"
    manifest = read_manifest(output)
    files = {f"recipe/{name}": output / "recipe" / name for name in manifest.recipe_files}
    for artifact in manifest.artifacts:
        files |= {it: output / it for it in (artifact.file, *artifact.stage_files)}
        if artifact.file == file:
            artifact.sha256, artifact.bytes = hashlib.sha256(content).hexdigest(), len(content)
    return publish(project.folder / "changed", manifest, files | {file: content}).folder


def test_changed_weights_exit_5(warm, phone):
    phone.plug_in()
    file = warm.folder / "dist/small" / CPU_FILE
    content = bytearray(file.read_bytes())
    facts = warm.artifacts()["cpu"]["pte"]
    count = facts["named_data_bytes"] // 2
    weights = slice(len(content) - 2 * count, len(content) - count)
    content[weights] = bytes(random.Random(0).randrange(40, 60) for _ in range(count))
    said = device(warm, output=recorded_again(warm, CPU_FILE, bytes(content)), status=5)
    assert f"{CPU_FILE} gives wrong answers on this device" in said.stderr
    assert said.stdout.count("passed") == 2
    file.write_bytes(content)
    assert "does not match its record" in device(warm, status=5).stderr


def test_a_file_that_does_not_load_is_named(warm, phone):
    phone.plug_in()
    content = (warm.folder / "dist/small" / CPU_FILE).read_bytes()
    output = recorded_again(warm, CPU_FILE, content.replace(b"XnnpackBackend", b"XnnpackBackenx"))
    said = device(warm, "--target", "cpu", output=output, status=1)
    assert f"{CPU_FILE} does not load" in said.stderr and "loading forward failed" in said.stderr


def test_an_older_runtime_is_named(warm, phone):
    phone.plug_in()
    said = device(warm, "--target", "npu", "--qnn", "2.50.40", status=2)
    assert "is too old" in said.stderr and "QNN 2.51.0 or later" in said.stderr


def test_a_pulled_cable_is_named_and_the_next_run_cleans_up(warm, phone):
    adbd = phone.plug_in()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(device, warm, status=1)
        wait_until((phone.storage / f"ptebuild/run/results/{NPU_FILE}.log").exists, 180)
        adbd.kill()
        assert f"The connection to 127.0.0.1:{PORT} was lost" in running.result().stderr
    assert not list(warm.folder.glob("dist/*.json"))
    phone.adb("disconnect")
    phone.plug_in(PORT + 2)
    device(warm, "--target", "cpu")
    assert left_on(phone) == {"tools/ptebuild_runner", f"models/{CPU_FILE}"}


def test_an_interrupt_ends_the_runner_and_removes_the_samples(warm, phone):
    adbd, endless = phone.plug_in(), warm.folder / "endless"
    source = "#include <unistd.h>\nint main() { pause(); }"
    subprocess.run(["g++", "-xc++", "-", "-o", endless], input=source, text=True, check=True)
    command = [*COMMAND, "device", "dist/small", "--executor", "native", "--runner", endless]

    def runners():
        return phone.processes().count("ptebuild_runner")

    with subprocess.Popen(command, cwd=warm.folder, env=warm.environment) as running:
        wait_until(runners, 180)
        running.send_signal(signal.SIGINT)
    assert running.returncode == 130 and adbd.is_running()
    wait_until(lambda: not runners())
    assert not (phone.storage / "ptebuild/run").exists()


def test_each_missing_or_unfit_device_is_named(warm, phone):
    def refusal(*flags):
        return device(warm, *flags, status=2).stderr

    assert "adb sees no device." in refusal()
    phone.plug_in_locked(PORT + 2)
    assert "adb says: unauthorized. Unlock it" in refusal()
    phone.plug_in()
    assert "several devices" in refusal()
    assert "no device ; reboot, only" in refusal("--serial", "; reboot")
    warm.variables["ANDROID_SERIAL"] = f"127.0.0.1:{PORT}"
    phone.describe({"ro.soc.model": "SM85501"})
    assert "the SoC SM85501, and the NPU files are for SM8550" in refusal("--target", "npu")
    phone.describe({"ro.product.cpu.abi": "arm64-v8a"})
    assert "The runner is for x86_64" in refusal()
    assert not any(phone.storage.iterdir())


def test_another_soc_gets_the_cpu_files_and_its_words_stay_text(warm, phone):
    phone.plug_in()
    words = "$(touch /tmp/ran); `touch /tmp/ran` '\" ../.."
    phone.describe({"ro.soc.model": words, "ro.product.model": words})
    (stale := phone.storage / "ptebuild/models").mkdir(parents=True)
    (stale / "a b; touch ran").touch()
    said = device(warm, "--json")
    assert list(files_in(said)) == ["cpu", "float"] and "Only the CPU is checked" in said.stderr
    assert json.loads(said.stdout)["device"]["soc"] == words
    assert not list(phone.root.glob("ran")) + list(phone.root.glob("tmp/ran"))
    assert not (stale / "a b; touch ran").exists() and list(warm.folder.glob("dist/small.*.json"))


def test_a_bundle_needs_only_the_commands_in_its_readme(warm, phone):
    device(warm, "--bundle", "for the lab")
    assert "is in use" in device(warm, "--bundle", "for the lab", status=2).stderr
    bundle = shutil.move(warm.folder / "for the lab", warm.folder.parent / "laptop")
    phone.plug_in()
    lines = map(str.strip, (bundle / "README.txt").read_text().splitlines())
    for command in (it for it in lines if it.startswith("adb ")):
        subprocess.run(command, shell=True, cwd=bundle, env=warm.environment, check=True)
    assert not any(phone.storage.iterdir())
    results = bundle / "results"
    said = device(warm, "--results", results, "--max-latency", "60s", "--json")
    assert [it["status"] for it in files_in(said).values()] == ["passed"] * 3

    answers = results / f"{CPU_FILE}.answers"
    answers.write_bytes(answers.read_bytes()[:-1])
    assert "answers are cut off" in device(warm, "--results", results, status=1).stderr
    (results / "ended").unlink()
    assert "did not reach its end" in device(warm, "--results", results, status=1).stderr
