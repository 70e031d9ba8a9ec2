"""The workflows and action.yml: the linters, and the scripts inside them."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from tests.docs import blocks
from tests.workflow_tools import ACTION, ROOT, tool
from toolchain import __version__

WORKFLOWS = sorted((ROOT / ".github/workflows").glob("*.yml"))
BIN = Path(sys.executable).parent
INJECTABLE = """
on: issues
jobs:
  greet:
    runs-on: ubuntu-24.04
    steps:
      - run: echo ${{ github.event.issue.title }} $UNQUOTED
"""


def run(*command, cwd=ROOT, **options):
    return subprocess.run(
        command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def actionlint(*files):
    settings = ["-config-file", ".github/actionlint.yaml", "-shellcheck", tool("shellcheck")]
    return run(tool("actionlint"), *settings, "-pyflakes=", *files)


def zizmor(*files):
    settings = ["--offline", "--persona=pedantic", "--strict-collection", "--format=plain"]
    return run(BIN / "zizmor", *settings, "--config=.github/zizmor.yml", *files)


def jobs(name):
    return yaml.safe_load((ROOT / ".github/workflows" / name).read_text())["jobs"]


def run_script(workflow, job, name, folder, **variables):
    (script,) = (it["run"] for it in jobs(workflow)[job]["steps"] if it.get("name") == name)
    variables["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    return run("bash", "-e", "-c", script, cwd=folder, env=os.environ | variables)


def test_actionlint_passes():
    done = actionlint(*(it.relative_to(ROOT) for it in WORKFLOWS))
    assert done.returncode == 0, done.stdout


def test_zizmor_passes():
    done = zizmor("action.yml", *WORKFLOWS)
    assert done.returncode == 0, done.stdout


def test_shellcheck_passes():
    done = run(tool("shellcheck"), *ROOT.glob("action/*.sh"), *ROOT.glob("runner/*.sh"))
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("linter", "findings"),
    [(actionlint, ["untrusted", "SC2086"]), (zizmor, ["template-injection"])],
)
def test_the_linters_as_set_up_find_faults(linter, findings, tmp_path):
    (tmp_path / "bad.yml").write_text(INJECTABLE)
    done = linter(tmp_path / "bad.yml")
    assert done.returncode and all(it in done.stdout for it in findings), done.stdout


def test_actions_are_pinned_and_scripts_hold_no_expression():
    steps = [it for file in WORKFLOWS for job in jobs(file).values() for it in job.get("steps", [])]
    for step in steps + ACTION["runs"]["steps"]:
        assert "${{" not in step.get("run", "")
        assert re.fullmatch(r"\./.*|actions/[\w/-]+@[0-9a-f]{40}", step.get("uses", "./"))


def test_checkouts_fetch_lfs_files_wherever_sources_may_be_read():
    examples = map(yaml.safe_load, blocks(ROOT / "docs/how-to/github-actions.md", "yaml"))
    with_pointers = [
        name
        for workflow in (*map(jobs, WORKFLOWS), *(it["jobs"] for it in examples))
        for name, job in workflow.items()
        for step in job.get("steps", [])
        if step.get("uses", "").startswith("actions/checkout@")
        and not (step["with"].get("lfs") or "repository" in step["with"])
    ]
    assert with_pointers == ["plan"]  # it reads the recipes alone


def test_shards_pass_only_inputs_that_the_action_has():
    # actionlint cannot see an action that is checked out while the job runs.
    (step,) = (it for it in jobs("build.yml")["shard"]["steps"] if it.get("uses") == "./.ptebuild")
    assert set(step["with"]) <= set(ACTION["inputs"])


def test_a_release_uses_no_cache_and_waits_for_the_rebuild():
    release = jobs("release.yml")
    assert release["build"]["with"]["cache"] is release["build"]["with"]["reuse-stages"] is False
    assert "rebuild" in release["publish"]["needs"]
    writers = [
        name
        for file in WORKFLOWS
        for name, job in jobs(file).items()
        if "write" in job["permissions"].values()
    ]
    assert writers == ["publish"]


def test_the_plan_takes_one_recipe_on_each_line(project):
    project.recipe().rename(project.folder / "-my model.yaml")
    with (project.folder / "-my model.yaml").open("a") as recipe:
        recipe.write("name: mine\n")
    variables = {"RECIPES": " -my model.yaml \n\nresnet18\n", "MAX_JOBS": "2"}
    done = run_script("build.yml", "plan", "Plan", project.folder, GITHUB_OUTPUT="out", **variables)
    assert done.returncode == 0, done.stdout
    (line,) = (project.folder / "out").read_text().splitlines()
    planned = yaml.safe_load(line.removeprefix("matrix="))["include"]
    assert [job["recipe"] for job in planned] == ["-my model.yaml", "resnet18"]


def test_a_tag_has_to_name_the_version(tmp_path):
    step = ("release.yml", "package", "Check the tag against the version", tmp_path)
    assert run_script(*step, GITHUB_REF_NAME=f"v{__version__}").returncode == 0
    assert run_script(*step, GITHUB_REF_NAME="v0.0.0").returncode == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU tar")
def test_a_release_carries_each_output_whole(tmp_path):
    files = ["net/net-cpu.pte", "net/recipe/.hidden", "net/recipe/net.yaml"]
    for name in (*(f"outputs/{it}" for it in files), "assets/package.whl"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    assert run_script("release.yml", "publish", "Pack the outputs", tmp_path).returncode == 0
    with tarfile.open(tmp_path / "assets/net.tar.gz") as archive:
        assert [it.name for it in archive if it.isfile()] == files
    checked = run("sha256sum", "--check", "SHA256SUMS", cwd=tmp_path / "assets").stdout
    assert sorted(checked.splitlines()) == ["net-cpu.pte: OK", "net.tar.gz: OK", "package.whl: OK"]
