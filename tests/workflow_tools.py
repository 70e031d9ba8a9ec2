"""The programs that check and run workflows, and a runner's side of the action's steps."""

import io
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir, redirect_stderr
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml
from filelock import FileLock

from toolchain.environment.conda import install_conda, solve_conda
from toolchain.environment.prefix import host_problem
from toolchain.protocol import digest

ROOT = Path(__file__).resolve().parents[1]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
_STEPS = str(ROOT / "action/steps.py")
_TOOLS = ["act==0.2.87", "actionlint==1.7.12", "shellcheck==0.11.0"]


def tool(name):
    """From conda-forge, installed inside the virtual environment on first use."""
    if problem := host_problem():
        pytest.skip(problem)
    prefix = Path(sys.prefix, f"workflow-tools-{digest(_TOOLS)[:8]}")
    with FileLock(f"{prefix}.lock"):
        if not prefix.exists():
            with tempfile.TemporaryDirectory(dir=sys.prefix) as name_of_scratch:
                scratch = Path(name_of_scratch)
                install_conda(solve_conda(_TOOLS, scratch), scratch / "new", str(prefix), scratch)
                (scratch / "new").rename(prefix)
    return prefix / "bin" / name


def copy_of_checkout(folder):
    ignored = (".git", ".venv", ".*_cache", ".hypothesis", "__pycache__", "dist")
    return shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(*ignored))


def run_step(project, step, inputs, *, status=0, **variables):
    """Returns the step's outputs, and its log under the key `log`."""
    defaults = {name: it.get("default", "") for name, it in ACTION["inputs"].items()}
    output = project.folder.parent / "output"
    output.write_text("")
    runner = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_OUTPUT": str(output),
        "RUNNER_TEMP": str(project.folder.parent),
        "PTEBUILD_INPUTS": json.dumps(defaults | {"executor": "native"} | inputs),
        "BUILD_OUTCOME": "success",
        "RESTORED_DOWNLOADS": "",
        "RESTORED_STAGES": "",
    }
    # `build` replaces its process; the others run in this one, which saves their imports.
    call = _in_new_process if step == "build" else _in_this_process
    ended, log = call(step, project.folder, project.environment | runner | variables)
    assert ended == status and "Traceback" not in log, log
    entries = re.findall(r"(?s)([\w-]+)<<(\w+)\n(.*?)\n\2\n", output.read_text())
    return {name: value for name, _, value in entries} | {"log": log}


def _in_new_process(step, folder, variables):
    command = [sys.executable, _STEPS, step]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def _in_this_process(step, folder, variables):
    with (
        chdir(folder),
        patch.dict(os.environ, variables, clear=True),
        patch.object(sys, "argv", [_STEPS, step]),
        redirect_stderr(io.StringIO()) as log,
    ):
        try:
            runpy.run_path(_STEPS, run_name="__main__")
        except SystemExit as ending:
            return ending.code, log.getvalue()
    return 0, log.getvalue()


def commands_in(log):
    """What actions/runner would obey: `::name::` that starts a line, or else `##[name]` in it."""
    found = []
    for line in re.split(r"[\r\n]", log):
        if match := re.match(r"\s*::([\w-]+)(?: (.*?))?::(.*)", line):
            found.append(match.groups(""))
        elif match := re.search(r"##\[([\w-]+)(.*?)\](.*)", line):
            found.append(match.groups())
    return found
