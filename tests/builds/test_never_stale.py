"""After any run of edits, a build from the cache is the build that an empty cache gives.

`tests/host/test_plan.py` checks only the cache's keys, and so tries many more edits in seconds.
"""

import os
import random
import shutil
import subprocess

import pytest

from tests.project import COMMAND, CPU, safetensors

CODE = {
    "tiny.py": """
import torch
from gain import GAIN
from outer import SHIFT

class Tiny(torch.nn.Linear):
    def forward(self, row):
        return super().forward(row) * GAIN + SHIFT
""",
    "rows.py": """
import torch
from spread import SPREAD

def rows(root):
    offset = float((root / "offset.txt").read_text()) + float((root / "link").read_text())
    offset += len(list(root.iterdir())) / 2  # so that no two sets of edits give one sum
    return [(torch.randn(32, 4) * SPREAD + offset, None) for _ in range(12)]
""",
}


# Each input has two values. Those of a file are equally long.
FILES = {
    "gain.py": (b"GAIN = 2.0", b"GAIN = 3.0"),
    "spread.py": (b"SPREAD = 1", b"SPREAD = 2"),
    "../src/outer.py": (b"SHIFT = 1", b"SHIFT = 2"),
    "data/offset.txt": (b"1", b"2"),
    "weights.safetensors": tuple(safetensors([1, 4], [1, 2, 3, it]) for it in (4, 5)),
}
KEYS = {
    "seed": (0, 1),
    "calibration": (3, 6),
    "evaluation": (2, 3),
    "observer": ("min-max", "moving-average"),
}
LAYOUT = {"empty folder": (False, True), "link": ("../one", "../five")}
INPUTS = FILES | KEYS | LAYOUT


def put_in_place(project, flipped):
    value = {name: values[name in flipped] for name, values in INPUTS.items()}
    for name in FILES:
        file = project.folder / name
        file.parent.mkdir(exist_ok=True)
        if not file.exists() or file.read_bytes() != value[name]:
            file.write_bytes(value[name])
            os.utime(file, (10**9, 10**9))  # so neither size nor mtime tells of the edit
    shutil.rmtree(project.folder / "data/empty", ignore_errors=True)
    if value["empty folder"]:
        (project.folder / "data/empty").mkdir()
    (project.folder / "data/link").unlink(missing_ok=True)
    (project.folder / "data/link").symlink_to(value["link"])
    project.recipe(
        python_path="../src",
        seed=value["seed"],
        model={
            "factory": "tiny.py:Tiny",
            "args": {"in_features": 4, "out_features": 1, "bias": False},
            "weights": {"path": "weights.safetensors"},
        },
        data={"loader": "rows.py:rows"} | {it: value[it] for it in ("calibration", "evaluation")},
        targets={"cpu": CPU | {"observer": value["observer"]}},
    )


def build_while_editing(project, flipped, edit):
    """The edit lands when the draw starts, after the sources were hashed."""
    command = [*COMMAND, "build", "small.yaml", "--executor", "native", "--no-cache"]
    options = {"cwd": project.folder, "env": project.environment, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **options) as process:
        assert any(line.startswith("draw") for line in process.stderr)
        put_in_place(project, flipped ^ {edit})
        assert "changed during the build" in process.stderr.read()
    assert process.returncode == 3


def record_of(project):
    project.build()
    return project.manifest() | {"run": None}


@pytest.mark.slow
def test_no_run_of_edits_gets_a_stale_result(project, new_project, tmp_path):
    for name, text in (CODE | {"one": "1", "five": "5"}).items():
        (project.folder / name).write_text(text)
    edits = [*INPUTS, *INPUTS]
    random.Random(0).shuffle(edits)
    flipped, known = frozenset(), {}
    for step, edit in enumerate([None, *edits]):
        if step % 2 and edit in ("weights.safetensors", "data/offset.txt", *LAYOUT):
            build_while_editing(project, flipped, edit)
        flipped ^= {edit} - {None}
        put_in_place(project, flipped)
        record = record_of(project)
        if flipped in known:
            assert project.stages_run() == []
        else:
            # An edit that changed no result could not show a stale one.
            assert record["artifacts"] not in [it["artifacts"] for it in known.values()], edit
            stranger = new_project(tmp_path / str(step))
            shutil.rmtree(stranger.folder)
            shutil.copytree(project.folder, stranger.folder, symlinks=True)
            shutil.copytree(project.folder / "../src", stranger.folder / "../src")
            # A file manager's clutter changes no result.
            (stranger.folder / "data/._offset.txt").touch()
            known[flipped] = record_of(stranger)
        assert record == known[flipped], edit
