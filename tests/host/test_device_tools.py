"""What `ptebuild device` finds and reads without a device."""

import zipfile
from types import SimpleNamespace

import pytest

from tests.host import records
from tests.host.test_android import npu
from toolchain.devices.results import Latency, Results
from toolchain.devices.token_rates import TokenRates, token_rates
from toolchain.devices.tools import runner_at, tools_for
from toolchain.errors import UsageError
from toolchain.output.manifest import Artifact
from toolchain.progress import Progress
from toolchain.recipe.source import Source
from toolchain.store.cache import Cache
from toolchain.store.sources import SourceStore

FOR_ANDROID = b"\x7fELF".ljust(18, b"\0") + (183).to_bytes(2, "little")
ON_THE_CPU = ["libQnnHtp.so", "libQnnSystem.so", "libQnnHtpV73Stub.so", "libQnnHtpV75Stub.so"]
SDK = [
    *(f"qairt/2.51/lib/{system}/{it}" for it in ON_THE_CPU for system in ("aarch64-android", "x")),
    *(f"qairt/2.51/lib/hexagon-v{it}/unsigned/libQnnHtpV{it}Skel.so" for it in (73, 75)),
    *(f"qairt/2.51/lib/hexagon-v{it}/unsigned/libQnnSystem.so" for it in (73, 75)),
]
AAR = [f"jni/arm64-v8a/{it}" for it in (*ON_THE_CPU, "libQnnHtpV73Skel.so")]


@pytest.fixture
def tools(tmp_path, monkeypatch):
    monkeypatch.delenv("QNN_SDK_ROOT", raising=False)
    (tmp_path / "ptebuild_runner").write_bytes(FOR_ANDROID)
    (tmp_path / "libqnn_executorch_backend.so").touch()
    inputs = SimpleNamespace(
        store=SourceStore(Cache(tmp_path / "cache"), Progress()),
        lock=records.LOCK,
        source=lambda role: Source(pypi="onnxruntime-qnn==2.7.0"),
    )
    return lambda soc, qnn: tools_for([Artifact(**npu(soc))], runner_at(tmp_path), qnn, inputs)


def archive(file, members):
    with zipfile.ZipFile(file, "w") as zipped:
        for name in members:
            zipped.writestr(name, name)
    return str(file)


@pytest.mark.parametrize("form", ["sdk.zip", "qnn-runtime.aar", "folder", "variable"])
def test_a_phone_gets_the_libraries_of_its_npu(tools, tmp_path, monkeypatch, form):
    members = AAR if form.endswith(".aar") else SDK
    qnn = archive(tmp_path / form, members)
    if "." not in form:
        with zipfile.ZipFile(qnn) as zipped:
            zipped.extractall(qnn := str(tmp_path / "unpacked"))
    if form == "variable":
        monkeypatch.setenv("QNN_SDK_ROOT", qnn)
    found = tools("SM8550", None if form == "variable" else qnn)
    libraries = [*ON_THE_CPU[:3], "libQnnHtpV73Skel.so"]
    assert list(found) == ["ptebuild_runner", "libqnn_executorch_backend.so", *libraries]
    assert not any("/x/" in found[name].read_text() for name in libraries)


def test_missing_libraries_are_named_with_where_to_get_them(tools, tmp_path):
    with pytest.raises(UsageError, match=r"no libraries for a phone.*--qnn 2\.51\.0\.260929"):
        tools("SM8550", None)
    with pytest.raises(UsageError, match=r"0 copies of libQnnHtpV75Skel\.so"):
        tools("SM8650", archive(tmp_path / "old.aar", AAR))


def test_a_runner_that_is_no_program_is_refused(tmp_path):
    archive(tmp_path / "android-runner.zip", ["ptebuild_runner"])
    with pytest.raises(UsageError, match="unpack it"):
        runner_at(tmp_path / "android-runner.zip")


def test_the_percentiles_are_of_each_method_and_size(tmp_path):
    times = " ".join(str(it * 10**6) for it in (*range(20, 0, -1),))
    (tmp_path / "net-cpu.pte.measured").write_text(
        "a library's own line\nptebuild load_ns 2500000\nptebuild peak_kib 3\n"
        f"ptebuild call_ns step [[1,12]] {times}\nptebuild call_ns step [[1,2]] 7000000\n"
    )
    measured = Results(tmp_path).measured(Artifact(**records.artifact()))
    assert (measured.load_ms, measured.peak_memory_bytes) == (2.5, 3072)
    figures = [(it.shapes, it.calls, it.median_ms, it.p90_ms) for it in measured.latencies]
    assert figures == [([[1, 2]], 1, 7, 7), ([[1, 12]], 20, 10.5, 18)]


def test_without_adb_the_command_says_so(project):
    project.variables["PATH"] = str(project.folder)
    output = records.write_output(project.folder / "dist", records.manifest())
    assert "There is no adb" in project.run("device", output, status=2).stderr
    said = project.run("device", output, "--max-latency", "fast", status=2).stderr
    assert "write it like 20ms" in said


@pytest.mark.parametrize(
    ("task", "calls", "rates"),
    [
        (
            "text-generation",
            [("forward", 1, 20), ("forward", 16, 80), ("forward", 5, 1), ("forward", 64, 1)],
            (200, 16, 50),
        ),
        ("text-generation", [("kv_forward", 1, 4), ("prefill_forward", 32, 8)], (4000, 32, 250)),
        ("text2text-generation", [("decode", 1, 10), ("encode", 64, 30)], (None, None, 100)),
        ("automatic-speech-recognition", [("forward", 16000, 30)], None),
        ("text-classification", [("forward", 16, 30)], None),
    ],
)
def test_tokens_a_second_come_from_the_largest_chunk_and_from_one_token(task, calls, rates):
    latencies = [Latency(method, [[1, count], [1]], 50, ms, 2 * ms) for method, count, ms in calls]
    assert token_rates(task, latencies, 32) == (rates and TokenRates(*rates))
