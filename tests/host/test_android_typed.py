"""Which typed class an output gets. tests/builds/test_typed_kit.py runs them on files."""

import json
import shutil
import subprocess

import pytest

from tests.host import records
from tests.host.test_android import described
from tests.host.test_android_chat import HOSTILE
from tests.phone.java import compile_kit

STEPS = {"kind": "image", "size": [8, 8], "resize": None, "interpolation": "bilinear"}
STEPS |= {"mean": [0, 0, 0], "std": [1, 1, 1]}
MAIN = """
package ptebuild;
public class Main {
    public static void main(String[] unused) {
        System.out.println(java.util.Arrays.toString(Labels.of(21840).codePoints().toArray()));
    }
}
"""


@pytest.fixture
def android(project):
    def run(gives=(1, 3), **changes):
        artifact = records.artifact()
        artifact["outputs"] = ["0"]
        artifact["pte"]["methods"][0] |= {
            "inputs": [{"dtype": "float32", "shape": [1, 3, 8, 8]}],
            "outputs": [{"dtype": "float32", "shape": gives}],
        }
        values = {"task": "image-classification", "preprocessing": STEPS} | changes
        output = records.write_output(project.folder / "dist", described(artifact, **values))
        return project.run("android", output, "--out", "app").stderr

    return run


@pytest.mark.skipif(not shutil.which("javac"), reason="there is no javac")
def test_any_number_of_names_stays_text(project, android):
    android(gives=[1, 21841], labels=[*(f"n{it}" for it in range(21840)), HOSTILE])
    (main := project.folder / "Main.java").write_text(MAIN)
    compile_kit(project.folder, main)
    said = subprocess.check_output(["java", "-cp", "classes", "ptebuild.Main"], cwd=project.folder)
    assert "".join(map(chr, json.loads(said))) == HOSTILE


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"preprocessing": None}, "own loader"),
        ({"preprocessing": {"kind": "image", "processor": "assets/a.json"}}, "does not spell out"),
        ({"preprocessing": STEPS | {"mean": ["0f}; //"]}}, "other keys"),
        ({"preprocessing": STEPS | {"size": [8, 9]}}, "other inputs"),
        ({"gives": [1, 3, 8, 8]}, "not one answer"),
        ({"task": "object-detection", "decoding": {"layout": "decode"}}, "own `decode`"),
    ],
)
def test_no_class_is_written_that_would_answer_otherwise(project, android, changes, why):
    said = android(**changes)
    assert ".java is not written" in said and why in said
    assert [it.name for it in project.folder.glob("app/*.java")] == ["ModelPicker.java"]
