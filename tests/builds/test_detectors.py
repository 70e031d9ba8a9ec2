"""A detector of the user's own, from its labels to `ptebuild run`."""

import json
import shutil

import pytest

from tests.builds.hub_recipes import in_python
from tests.project import FP32

YOLO = {"name": "object-detection", "layout": "yolo"}
BOXES = [("red", [64, 0, 128, 64]), ("green", [192, 64, 256, 128])]  # of the first picture


def write(project, task=YOLO, target=None, gates=None, **args):
    in_python(project.folder, "task_nets.py", "data")
    data = {"loader": "detection", "args": {"size": 64, "normalize": "none"} | args}
    project.recipe(
        model={"factory": "task_nets.py:Squares", "task": task},
        data=data | {"calibration": 12, "evaluation": 28, "private": None},
        targets={"one": target or {"backend": "xnnpack"}},
        gates=gates or {},
    )


def found_by(project, *options):
    shown = project.run(
        "run", "dist/small", "data/0.png", "--json", "--executor", "native", *options
    )
    (answer,) = json.loads(shown.stdout)
    boxes = [(it["label"], pytest.approx(it["box"], abs=2)) for it in answer["detections"]]
    return sorted(boxes, key=lambda it: it[0], reverse=True), answer["picture"]


@pytest.fixture(scope="module")
def detector(once):
    return once("detector", lambda it: (write(it), it.build()))


def test_it_is_judged_by_its_boxes_and_only_the_own_report_shows_them(detector):
    artifact, output = detector.artifacts()["one"], detector.folder / "dist/small"
    figures, (budget,) = (
        artifact["evaluation"]["pte"],
        [it for it in artifact["gates"] if it["is_budget"]],
    )
    assert (budget["gate"], figures["agreement"], figures["detections"]) == (
        "min_agreement",
        100,
        56,
    )
    assert artifact["evaluation"]["float"]["metrics"]["map"] == 100 and figures["intervals"]["map"]
    assert "data:image/jpeg" in (detector.private_folder() / "report.html").read_text()
    assert "data:image/jpeg" not in (output / "report.html").read_text()
    interface = json.loads((output / "interface.json").read_text())
    assert (interface["preprocessing"]["fit"], interface["decoding"]["values_axis"]) == (
        "letterbox",
        1,
    )


def test_run_gives_the_boxes_in_the_photo_and_replaces_no_file(detector, project):
    shutil.copytree(detector.folder / "dist", project.folder / "dist")
    shutil.copy(detector.folder / "data/0.png", project.folder / "data")
    (project.folder / "0-boxes.jpg").write_text("mine")
    assert found_by(project) == (BOXES, "0-boxes-2.jpg")
    assert (project.folder / "0-boxes.jpg").read_text() == "mine"
    assert (
        "unknown target" in project.run("run", "dist/small", "x", "--target", "y", status=2).stderr
    )
    (project.folder / "dist/small/small-one.pte").write_bytes(b"")
    assert "has changed" in project.run("run", "dist/small", "data/0.png", status=5).stderr


@pytest.mark.slow
def test_run_names_an_input_that_is_no_photo(detector, executor):
    def said(given, status):
        return detector.run(
            "run", "dist/small", given, "--executor", executor, status=status
        ).stderr

    assert "there is no file 'a cat'" in said("a cat", 2)
    assert "data/0.txt: is empty, damaged or not an image" in said("data/0.txt", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "target", [FP32, {"backend": "qnn", "soc": ["SM8550"]}], ids=["cpu", "npu"]
)
def test_the_users_decode_and_a_cameras_bytes(project, target):
    task = {"name": "object-detection", "decode": "task_nets.py:to_boxes"}
    write(project, task, target, {"max_metric_drop": 1}, fit="letterbox", pixels="uint8")
    project.build()
    project.run("verify", "dist/small", "--rebuild", "--executor", "native")
    (project.folder / "task_nets.py").unlink()
    assert found_by(project, "--out", "shown") == (BOXES, "shown/0-boxes.jpg")
