"""A build reads just what its record says, whatever happens around it."""

import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.project import COMMAND, CPU, safetensors

# The natively run loader stands in for a training job that writes during the build.
MEDDLING = """
import pathlib
from loaders import Noise

def meddling(root, file, then):
    file = pathlib.Path(file)
    before = file.read_bytes()
    file.write_bytes(before[:-2] + b"@@")
    if then == "undo":
        file.write_bytes(before)
    return Noise(root)

def listing(root):
    raise KeyError(sorted(str(it.relative_to(root)) for it in root.rglob("*")))
"""


@pytest.mark.parametrize(
    ("name", "then"),
    [("weights", "keep"), pytest.param("data/note.txt", "undo", marks=pytest.mark.slow)],
)
def test_a_source_that_changes_during_the_build_stops_it(project, name, then):
    (project.folder / "meddling.py").write_text(MEDDLING)
    (project.folder / "weights").write_bytes(safetensors([1, 3, 1, 1], [1, 2, 3]))
    layer = {"in_channels": 3, "out_channels": 1, "kernel_size": 1, "bias": False}
    model = {"factory": "torch.nn:Conv2d", "args": layer, "weights": {"path": "weights"}}
    args = {"file": str(project.folder / name), "then": then}
    data = {"loader": "meddling.py:meddling", "args": args}
    project.recipe(model=model, data=data)
    assert "changed during the build" in project.build(status=3).stderr
    assert not list(project.cache.glob("stages/*")) and not (project.folder / "dist").exists()


def test_a_loader_sees_just_what_the_hash_covers(project, executor):
    (project.folder / "meddling.py").write_text(MEDDLING)
    for name in ("._note.txt", "cats/.DS_Store", "cats/.hidden", "__pycache__/a.pyc"):
        (project.folder / "data" / name).parent.mkdir(exist_ok=True)
        (project.folder / "data" / name).touch()
    (project.folder / "data/empty").mkdir()
    (project.folder / "data/up").symlink_to("..")
    project.recipe(data={"loader": "meddling.py:listing"})
    said = project.build(executor=executor, status=1).stderr
    assert "KeyError: ['cats', 'cats/.hidden', 'empty', 'note.txt']" in said


def test_an_import_from_outside_is_refused_with_the_way_to_declare_it(project, tmp_path, executor):
    (tmp_path / "repo").mkdir()
    shutil.move(project.folder / "loaders.py", tmp_path / "repo/elsewhere.py")
    reach = (
        f"import sys\nsys.path.insert(0, {str(tmp_path / 'repo')!r})\nfrom elsewhere import Noise"
    )
    (project.folder / "loaders.py").write_text(reach)
    project.recipe()
    assert "`python_path: [../src]`" in project.build(executor=executor, status=1).stderr


def test_building_one_target_says_which_files_went(warm):
    said = warm.build("--target", "npu").stderr
    assert "no longer holds small-cpu.pte, small-float.pte" in said
    assert "no longer holds" not in warm.build().stderr


@pytest.mark.slow
def test_stages_on_another_disk_survive_being_cleared_during_a_build(built, project):
    if (
        not Path("/dev/shm").is_dir()
        or Path("/dev/shm").stat().st_dev == project.cache.stat().st_dev
    ):
        pytest.skip("needs a second file system at /dev/shm")
    project.recipe(targets={"cpu": CPU})
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        (project.cache / "stages").symlink_to(other)
        command = [*COMMAND, "build", "small.yaml", "--executor", "native"]
        with subprocess.Popen(command, cwd=project.folder, env=project.environment) as process:
            while process.poll() is None:
                project.run("cache", "--clear", "stages")
        assert process.returncode == 0 and project.hashes()["cpu"] == built.hashes()["cpu"]


@pytest.mark.slow
def test_ctrl_c_at_any_moment_exits_130_in_silence(project, executor):
    # As users run it. A signal between `open` and its `with` leaves a file that nobody can close.
    project.variables["PYTHONWARNINGS"] = ""
    project.recipe(targets={"cpu": CPU})
    command, moments = [*COMMAND, "build", "small.yaml", "--executor", executor], random.Random(0)
    options = {"cwd": project.folder, "env": project.environment, "stderr": subprocess.PIPE}
    for _ in range(30):
        with subprocess.Popen(
            [*command, "--no-cache"], text=True, start_new_session=True, **options
        ) as process:
            time.sleep(0.2 + 3 * moments.random() ** 3)
            os.killpg(process.pid, signal.SIGINT)
            said = process.stderr.read()
        assert process.returncode == 130 and "Traceback" not in said and "error" not in said, said
    assert project.processes() == []
