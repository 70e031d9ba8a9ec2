"""What the action installs is pinned, and is what pyproject.toml asks for."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.workflow_tools import ROOT, copy_of_checkout
from toolchain.store.uv import run_uv

PINS = ROOT / "action/requirements.txt"
ENTRIES = PINS.read_text().replace("\\\n", "").splitlines()[1:]
PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.15"]


def pinned(python):
    pins = (Requirement(entry.partition("--hash")[0]) for entry in ENTRIES)
    runner = {"python_version": python, "python_full_version": f"{python}.0"}
    return {
        pin.name: str(pin.specifier).removeprefix("==")
        for pin in pins
        if not pin.marker or pin.marker.evaluate(runner)
    }


def test_every_entry_is_one_version_with_hashes_and_no_address():
    assert ENTRIES and "://" not in PINS.read_text()
    for entry in ENTRIES:
        assert re.fullmatch(r"[\w-]+==[\w.]+( ; [^-]+)?( +--hash=sha256:[0-9a-f]{64})+", entry)


@pytest.mark.parametrize("python", PYTHONS)
def test_the_pins_satisfy_the_project(python):
    settings, versions = tomllib.loads((ROOT / "pyproject.toml").read_text()), pinned(python)
    for text in settings["build-system"]["requires"] + settings["project"]["dependencies"]:
        wanted = Requirement(text)
        version = versions.get(canonicalize_name(wanted.name))
        assert version and version in wanted.specifier, f"{text}: run `make relock-action`"


@pytest.mark.slow
@pytest.mark.parametrize("python", PYTHONS)
def test_each_python_has_a_pinned_wheel_of_all_that_it_needs(python, tmp_path):
    runner = ["--python-version", python, "--python-platform", "x86_64-manylinux_2_28"]
    exact = ["--require-hashes", "--only-binary=:all:", "--python", sys.executable]
    run_uv(["install", "-r", PINS, *runner, *exact, "--target", "out"], tmp_path, "install")
    assert len(list(tmp_path.glob("out/*.dist-info"))) == len(pinned(python))


def install(source, folder):
    files = {f"GITHUB_{it}": str(folder / it) for it in ("ENV", "PATH", "OUTPUT")}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | files | {"RUNNER_TEMP": str(folder), "PATH": path}
    return subprocess.run(
        [source / "action/install.sh"], env=variables, capture_output=True, text=True
    )


@pytest.mark.slow
def test_the_script_installs_the_pins_and_nothing_else(tmp_path):
    done = install(ROOT, tmp_path)
    assert done.returncode == 0, done.stderr
    (venv,) = tmp_path.glob("ptebuild-*/venv")
    listed = subprocess.check_output([venv / "bin/pip", "list", "--format=freeze"], text=True)
    found = {canonicalize_name(name): it for name, it in re.findall("(.+)==(.+)", listed)}
    for name in ("pip", "setuptools", "ptebuild"):
        found.pop(name, None)
    assert found == pinned(f"3.{sys.version_info.minor}")
    assert subprocess.check_output([venv / "bin/ptebuild", "--version"]).startswith(b"ptebuild ")


@pytest.mark.slow
def test_the_script_refuses_a_wheel_with_another_hash(tmp_path):
    source = copy_of_checkout(tmp_path / "source")
    (source / "action/requirements.txt").write_text(re.sub("[0-9a-f]{64}", "0" * 64, ENTRIES[0]))
    done = install(source, tmp_path)
    assert done.returncode and "DO NOT MATCH THE HASHES" in done.stderr
