"""`ptebuild android`, and the choice of a file in Python, in Java and in the device's shell."""

import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from tests.host import records
from toolchain.devices import bundle
from toolchain.devices.choice import fits

SOCS = ("SM8550", "SM8750", "QCM6490", "SA8255", "SXR2230P")
PHONES = {
    "SM8550": "SM8550",
    "SM8750P": "SM8750",
    "sm8550-ab": "SM8550",
    "QCS6490": "QCM6490",
    "SA8775P": "SA8255",
    "SA8255P": "SA8255",
    "SXR2230P": "SXR2230P",
    **dict.fromkeys(["SM8650", "SM85500", "SM855", "XSM8550", "SXR2230", "Tensor G3", ""]),
}
MAIN = """
public class Main {
    public static void main(String[] models) {
        for (String model : models) System.out.println(com.example.ModelPicker.fileFor(model));
        System.out.println(com.example.ModelPicker.fileFor(null));
    }
}
"""


def npu(soc, target="npu"):
    return records.artifact(target, file=f"net-{target}-{soc}.pte", backend="qnn", soc=soc)


def described(*artifacts, qnn="2.51.0", **changes):
    toolchain = {"executorch": "1.6.0", "qnn": qnn, "environment": "8" * 64}
    return records.manifest(*artifacts, toolchain=toolchain, **changes)


@pytest.fixture
def android(project):
    def run(manifest, *flags, out="app", status=0):
        output = records.write_output(project.folder / "dist", manifest)
        return project.run("android", output, "--out", out, *flags, status=status)

    return run


@pytest.mark.skipif(not shutil.which("javac"), reason="there is no javac")
@pytest.mark.parametrize("cpu", [[records.artifact()], []])
def test_the_java_class_picks_each_phones_file(project, android, cpu):
    android(described(*map(npu, SOCS), *cpu), "--package", "com.example")
    (project.folder / "Main.java").write_text(MAIN)
    strict = ["--release", "8", "-Xlint:all,-options", "-Werror"]
    compiling = ["javac", *strict, "-d", ".", "app/ModelPicker.java", "Main.java"]
    subprocess.run(compiling, cwd=project.folder, check=True)
    picked = subprocess.check_output(["java", "Main", *PHONES], cwd=project.folder, text=True)
    fallback = "net-cpu.pte" if cpu else "null"
    wanted = [f"net-npu-{soc}.pte" if soc else fallback for soc in PHONES.values()]
    assert picked.split() == [*wanted, fallback]


@pytest.mark.skipif(os.name != "posix", reason="needs sh")
@pytest.mark.parametrize(("model", "soc"), PHONES.items())
def test_the_device_check_and_its_script_pick_the_same(tmp_path, model, soc):
    manifest = described(*map(npu, SOCS))
    assert [it.soc for it in manifest.artifacts if fits(it, model)] == [soc] * bool(soc)
    for name, text in {
        "run/run.sh": bundle.script_for(manifest.artifacts, manifest),
        "tools/ptebuild_runner": "#!/bin/sh",
        "tools/getprop": f"#!/bin/sh\necho '{model}'",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}/tools:{os.environ['PATH']}"}
    subprocess.run(["sh", tmp_path / "run/run.sh"], env=variables, capture_output=True, check=True)
    ran = [it.stem for it in tmp_path.glob("run/results/*.status")]
    assert ran == [f"net-npu-{soc}.pte"] * bool(soc)


def test_the_folder_has_all_that_an_app_needs(project, android):
    android(described(npu("SM8750"), npu("QCM6490"), records.artifact()))
    app = project.folder / "app"
    models = json.loads((app / "models.json").read_text())
    assert models["socs"]["SM8750P"] == "net-npu-SM8750.pte" and models["fallback"] == "net-cpu.pte"
    assert models["socs"]["QCS6490"] == "net-npu-QCM6490.pte"
    assert all((app / it).read_bytes() == records.PTE for it in models["socs"].values())
    kept = {f"libQnnHtpV{htp}{side}.so" for htp in (68, 79) for side in ("Skel", "Stub")}
    assert set(models["npu_libraries"]) == kept
    dropped = re.findall(r'excludes \+= "\*\*/(.*)"', (app / "ptebuild.gradle.kts").read_text())
    assert {"libQnnHtpV73Skel.so", "libQnnHtpPrepare.so"} < {*dropped} and kept.isdisjoint(dropped)
    library = ElementTree.parse(app / "AndroidManifest.xml").find("*/uses-native-library")
    assert list(library.attrib.values()) == ["libcdsprpc.so", "false"]


@pytest.mark.parametrize(
    ("compiler", "app", "runtime"),
    [
        ("2.51.0", {}, "2.51.0"),
        ("2.37.0.250724", {}, "2.37.0"),
        ("2.49.40", {}, "2.50.0"),
        ("2.47.0", {"qnn_runtime": "2.51"}, "2.51.0"),
    ],
)
def test_gradle_gets_a_runtime_that_loads_the_files(project, android, compiler, app, runtime):
    android(described(npu("SM8550"), qnn=compiler, app=app))
    lines = (project.folder / "app/ptebuild.gradle.kts").read_text()
    assert f'implementation("com.qualcomm.qti:qnn-runtime:{runtime}")' in lines


def test_only_its_own_earlier_files_are_replaced(project, android):
    manifest = described(npu("SM8550"), npu("SM8550", "wide"), records.artifact())
    assert "only the first is written" in android(manifest).stderr
    app = project.folder / "app"
    (app / "mine.txt").write_text("mine")
    android(manifest, "--target", "cpu")
    names = {"models.json", "interface.json", "ModelPicker.java", "ptebuild.gradle.kts"}
    assert {it.name for it in app.iterdir()} == names | {"net-cpu.pte", "mine.txt"}
    assert "qnn" not in (app / "ptebuild.gradle.kts").read_text()
    (app / "AndroidManifest.xml").write_text("mine")
    assert "would be replaced" in android(manifest, status=2).stderr
    assert (app / "AndroidManifest.xml").read_text() == "mine"


def test_wrong_options_are_refused(project, android):
    manifest = described()
    assert "not a Java package" in android(manifest, "--package", "a; b", status=2).stderr
    assert "word 'native'" in android(manifest, "--package", "com.a.native", status=2).stderr
    assert "inside the output" in android(manifest, out="dist/net/app", status=2).stderr
    assert "cpu" in android(manifest, "--target", "cpv", status=2).stderr
    assert not (project.folder / "app").exists()
