"""What the action's steps take in, and what they choose to store."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.workflow_tools import ROOT, commands_in, run_step

RESNET = {"recipes": "public.yaml"}
PINS = json.loads((ROOT / "recipes/resnet18.lock").read_text())["sources"]


@pytest.fixture
def project(project):
    for name, private in (("public", "false"), ("private", "null")):
        text = f"extends: resnet18\ndata: {{private: {private}}}\n"
        (project.folder / f"{name}.yaml").write_text(text)
        shutil.copy(ROOT / "recipes/resnet18.lock", project.folder / f"{name}.lock")
    return project


def add_stage(project, name, *, modified=None, size=1):
    folder = project.cache / "stages" / name
    folder.mkdir(parents=True)
    (folder / "entry.json").write_text(json.dumps({"files": {"x": name}}))
    (folder / "x").write_bytes(bytes(size))
    if modified:
        os.utime(folder, (modified, modified))


def finish(project, inputs=RESNET, **variables):
    started = project.folder.parent / "ptebuild-started"
    started.touch()
    os.utime(started, (1000, 1000))
    return run_step(project, "finish", inputs, **variables)


def stages(project):
    return sorted(it.name for it in (project.cache / "stages").iterdir())


def test_only_stages_and_the_recipes_downloads_are_cached_and_never_the_sdk(project):
    plan = run_step(project, "plan", RESNET)
    paths = {Path(it) for it in f"{plan['downloads-path']}\n{plan['stages-path']}".splitlines()}
    downloads = {project.cache / "downloads" / PINS[role]["sha256"] for role in ("data", "weights")}
    assert "qnn" in PINS and paths == {project.cache / "stages", *downloads}


def test_the_download_of_private_data_is_not_cached(project):
    plan = run_step(project, "plan", {"recipes": "private.yaml"})
    assert plan["downloads-path"] == str(project.cache / "downloads" / PINS["weights"]["sha256"])


def test_shards_share_downloads_and_keep_their_own_stages(project):
    npu, cpu = (run_step(project, "plan", RESNET | {"targets": it}) for it in ("npu", "cpu"))
    assert npu["downloads-prefix"] == cpu["downloads-prefix"]
    assert npu["stages-prefix"] != cpu["stages-prefix"]


@pytest.mark.parametrize(
    ("switch", "paths", "keys"),
    [("cache", [], []), ("reuse-stages", ["downloads-path"], ["downloads-key"])],
)
def test_caching_can_be_turned_off(project, switch, paths, keys):
    inputs = RESNET | {switch: "false"}
    add_stage(project, "a")
    (project.cache / "downloads").mkdir()
    (project.cache / "downloads" / PINS["data"]["sha256"]).touch()
    assert [it for it in run_step(project, "plan", inputs) if it.endswith("-path")] == paths
    assert [it for it, key in finish(project, inputs).items() if "-key" in it and key] == keys


def test_downloads_are_stored_again_only_when_one_is_added(project):
    assert finish(project)["downloads-key"] == ""
    (project.cache / "downloads" / PINS["data"]["sha256"]).touch()
    first = finish(project)["downloads-key"]
    assert first and finish(project, RESTORED_DOWNLOADS=first)["downloads-key"] == ""
    (project.cache / "downloads" / PINS["weights"]["sha256"]).touch()
    assert finish(project, RESTORED_DOWNLOADS=first)["downloads-key"] not in ("", first)


def test_stages_are_stored_when_they_differ_from_the_restored_ones(project):
    add_stage(project, "a")
    first = finish(project)["stages-key"]
    assert first and finish(project, RESTORED_STAGES=first)["stages-key"] == ""
    add_stage(project, "b")
    second = finish(project, RESTORED_STAGES=first)["stages-key"]
    os.utime(project.cache / "stages/b", (1, 1))
    reverted = finish(project, RESTORED_STAGES=second)["stages-key"]
    assert len({"", first, second, reverted}) == 4


def test_unused_stages_are_dropped_only_after_a_build_that_passed(project):
    add_stage(project, "stale", modified=1)
    add_stage(project, "used")
    failed = finish(project, BUILD_OUTCOME="failure")
    assert stages(project) == ["stale", "used"]
    assert failed["stages-key"] and "manifests" not in failed
    passed = finish(project)
    assert stages(project) == ["used"]
    assert json.loads(passed["manifests"]) == [str(project.folder / "dist/public/manifest.json")]


def test_what_is_stored_stays_within_the_size(project):
    add_stage(project, "a" * 64, modified=2000, size=600)
    add_stage(project, "b" * 64, modified=3000, size=600)
    finish(project, RESNET | {"cache-size": "1kB"})
    assert stages(project) == ["b" * 64]


@pytest.mark.parametrize(
    ("step", "inputs", "said"),
    [
        ("plan", {"recipes": " \n"}, "`recipes` is empty"),
        ("plan", {"out": "a\nfolder=b"}, "name one folder"),
        ("plan", {"cache": "yes"}, "use one of true, false"),
        ("plan", {"cache-size": "lots"}, "write it like 70MB"),
        ("plan", {"executor": "##[warning]x\n::notice::x"}, "use one of auto"),
        ("build", {"recipes": "--help"}, "there is no file --help"),
        ("build", {"recipes": "$(touch x) ##[warning]x"}, "there is no file $(touch x)"),
        ("build", {"targets": "--help"}, "target '--help'"),
        ("build", {"baseline": "--help\n::notice::x"}, "--help"),
    ],
)
def test_a_wrong_input_is_an_error_and_nothing_more(project, step, inputs, said):
    outputs = run_step(project, step, RESNET | inputs, status=2)
    assert said in outputs["log"] and list(outputs) == ["log"]
    assert {it[0] for it in commands_in(outputs["log"])} - {"group", "endgroup"} == {"error"}


@pytest.mark.parametrize("step", ["plan", "build"])
def test_a_missing_lock_is_refused(project, step):
    project.recipe()
    assert "ptebuild lock" in run_step(project, step, {"recipes": "small.yaml"}, status=2)["log"]
    assert not (project.folder / "small.lock").exists()


@pytest.mark.parametrize("chosen", ["", "/elsewhere"])
def test_the_cache_folder_ends_with_the_job_unless_one_is_chosen(tmp_path, chosen):
    # In place of Python: `-I -m venv DIR` leaves a `python` whose pip does nothing.
    stub = tmp_path / "python3"
    stub.write_text('#!/bin/sh\n[ "$3" != venv ] || install -D "$0" "$4/bin/python"\n')
    stub.chmod(0o755)
    files = {f"GITHUB_{it}": tmp_path / it for it in ("ENV", "PATH", "OUTPUT")}
    files["GITHUB_ENV"].touch()
    runner = {"RUNNER_TEMP": tmp_path, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    variables = files | runner | {"PTEBUILD_CACHE_DIR": chosen}
    subprocess.run([ROOT / "action/install.sh"], env=variables, check=True)
    default = f"PTEBUILD_CACHE_DIR={tmp_path}/ptebuild-cache\n"
    assert files["GITHUB_ENV"].read_text() == ("" if chosen else default)
    on_path = Path(files["GITHUB_PATH"].read_text().strip())
    assert [it.name for it in on_path.iterdir()] == ["ptebuild"]
