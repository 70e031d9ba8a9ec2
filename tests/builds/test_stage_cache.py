"""What a second build runs again, and what it does not."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.project import COMMAND, CPU, FP32, NPU


def explained(project):
    plan = json.loads(project.build("--explain", "--json").stdout)["small"]
    return {entry["step"]: (entry["action"], entry["why"]) for entry in plan}


def test_nothing_runs_for_a_changed_gate_limit_name_or_comment(built, warm):
    targets = {"npu": NPU, "cpu": CPU, "float": FP32}
    recipe = warm.recipe(
        "other", targets=targets, gates={"min_sqnr_db": 15}, limits={"memory": "8GiB"}
    )
    recipe.write_text("# a comment\n" + recipe.read_text())
    (warm.folder / "unrelated.py").write_text("x = 1")
    warm.build("--offline", name="other")
    assert warm.stages_run("other") == [] and warm.hashes("other") == built.hashes()


@pytest.mark.slow
def test_a_new_soc_recalibrates_nothing(built, warm):
    warm.recipe(targets={"npu": NPU | {"soc": ["SM8550", "SM8750"]}})
    plan = explained(warm)
    assert plan["plan npu 8a8w"][0] == plan["lower npu:SM8550 8a8w"][0] == "cached"
    assert plan["lower npu:SM8750 8a8w"] == ("runs", "it has not run before")
    warm.build()
    assert warm.stages_run() == ["lower", "run"]  # its answers are the same, and already judged
    assert warm.hashes()["npu:SM8550"] == built.hashes()["npu"] != warm.hashes()["npu:SM8750"]


@pytest.mark.slow
def test_a_new_metric_does_not_run_the_file_again(warm):
    warm.recipe(data={"metric": "nets.py:negative_error"}, targets={"npu": NPU})
    assert [step for step, it in explained(warm).items() if it[0] != "cached"] == [
        "compare npu:SM8550 8a8w"
    ]
    warm.build()
    assert warm.stages_run() == ["compare"]


def test_explain_names_what_changed(warm):
    warm.recipe(model={"args": {"classes": 11}})
    plan = explained(warm)
    assert plan["draw"][0] == "cached" and plan["lower cpu int8"][0] == "follows"
    assert plan["trace"] == ("runs", 'model.factory.args: {} -> {"classes": 11}')
    note = warm.folder / "data/note.txt"
    before = note.stat()
    note.write_text(note.read_text().upper())
    os.utime(note, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert explained(warm)["draw"][1].startswith("data.root: ")


@pytest.mark.slow
def test_damaged_entries_are_rebuilt(built, warm):
    for file in warm.cache.glob("stages/*/model.pte"):
        file.write_bytes(file.read_bytes()[:-1] + b"?")
    for file in warm.cache.glob("stages/*/ranges.json"):
        file.with_name("entry.json").write_text('{"files": ')
    warm.build("--target", "cpu")
    assert warm.stages_run() == ["lower", "plan"]
    assert warm.hashes()["cpu"] == built.hashes()["cpu"]


def test_the_cache_holds_plain_files_only(built):
    names = {re.sub(r"-\d+", "", file.name) for file in built.cache.glob("stages/*/*")}
    tensors = {f"{name}.safetensors" for name in ("graphs", "answers")}
    assert names == {
        "entry.json",
        "result.json",
        "plan.json",
        "journal",
        "ranges.json",
        "model.pte",
        "no-samples",
        *tensors,
    }


@pytest.mark.slow
def test_a_killed_build_resumes_after_calibration(built, project):
    shutil.copy(built.folder / "small.yaml", project.folder)
    command = [*COMMAND, "build", "small.yaml", "--executor", "native", "--target", "npu"]
    options = {"cwd": project.folder, "env": project.environment, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **options) as process:
        assert any(line.startswith("lower") for line in process.stderr)
        process.kill()
    project.build("--target", "npu")
    assert project.stages_run() == ["compare", "lower", "reference", "run", "simulate"]
    assert project.hashes()["npu"] == built.hashes()["npu"]
