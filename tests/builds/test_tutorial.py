"""The tutorial, followed from its own code blocks."""

import shlex
import subprocess

import pytest

from tests.docs import ROOT, blocks
from toolchain.environment.layers import layers_of
from toolchain.recipe.lock import Lock, read_lock
from toolchain.recipe.schema import Toolchain
from toolchain.recipe.shipped import RECIPES
from toolchain.store.cache import Cache

PAGE = ROOT / "docs/start/tutorial.md"


@pytest.mark.slow
def test_the_tutorial_leads_to_a_verified_file_that_runs(project):
    project.run("fetch", "resnet18", "--only", "environment", "--executor", "native", "--locked")
    environment = read_lock(RECIPES / "resnet18.lock", Lock).environment
    prefix = layers_of(environment, Toolchain()).toolchain.folder(Cache(project.cache))
    (recipe,) = blocks(PAGE, "yaml")
    for text in blocks(PAGE, "python"):
        (project.folder / text.split()[1]).write_text(text)

    said = {}
    for line in "".join(blocks(PAGE, "sh")).splitlines():
        program, *arguments = shlex.split(line)
        if program == "python":
            command = [prefix / "bin/python", "-B", *arguments]
            done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
        elif arguments[0] in ("build", "run") or "--rebuild" in arguments:
            done = project.run(*arguments, "--executor", "native")
        else:
            done = project.run(*arguments)
        if arguments[0] == "init":
            (project.folder / arguments[1]).write_text(recipe)
        said[line] = done.stdout

    verdicts = [it.split() for it in said["ptebuild verify dist/shapes --rebuild"].splitlines()]
    assert verdicts == [["shapes-npu-SM8550.pte", "identical"], ["shapes-cpu.pte", "identical"]]
    assert said["python predict.py"].splitlines()[-1] == "triangle"
    assert "triangle" in said["ptebuild run dist/shapes pictures/triangle/0.png"].splitlines()[0]
    for artifact in project.artifacts("shapes").values():
        figures = artifact["evaluation"]  # the emulator runs too few samples to show a top-1
        assert figures["quantized"]["metrics"]["top1"] >= 90
        assert figures["pte"]["metrics"]["top1"] >= figures["pte"]["reference_metrics"]["top1"] - 5
    assert (project.folder / "shapes.lock").exists()

    shipped = project.hashes("shapes")
    strict = recipe.replace("gates: {", "gates: {max_size: 1kB, ")
    (project.folder / "shapes.yaml").write_text(strict)
    project.build(name="shapes", status=4)
    assert (project.folder / "dist/shapes.failed/report.html").exists()
    assert project.hashes("shapes") == shipped
