"""The wheel, the sdist, and the command once it is installed away from the checkout."""

import subprocess
import sys
import tarfile
import zipfile

import pytest
from uv import find_uv_bin

from tests.docs import ROOT
from tests.workflow_tools import copy_of_checkout
from toolchain import __version__

JUNK = [".venv/lib/x.py", "dist/x.pte", "images/__pycache__/x.pyc", ".mypy_cache/x", "notes.txt"]
ROUTES = ["wheel", "git"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done.stdout


def files_in(folder):
    return {it.relative_to(folder).as_posix() for it in folder.rglob("*") if it.is_file()}


@pytest.fixture(scope="session")
def packaged(once):
    """Holds `source`, a git repository, and what is built from it in `direct` and `via-sdist`."""

    def prepare(project):
        source = copy_of_checkout(project.folder / "source")
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        run(*git, "init")
        run(*git, "add", ".")
        run(*git, "commit", "--no-gpg-sign", "--message", "Snapshot")
        for name in JUNK:
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).touch()
        build = [find_uv_bin(), "build", "--python", sys.executable, source, "--out-dir"]
        run(*build, project.folder / "via-sdist")
        run(*build, project.folder / "direct", "--wheel")

    return once("packaged", prepare).folder


@pytest.fixture(scope="session")
def install(once, packaged):
    def get(route):
        (wheel,) = packaged.glob("via-sdist/*.whl")
        given = wheel if route == "wheel" else f"git+{(packaged / 'source').as_uri()}"

        def prepare(project):
            venv = project.folder / "venv"
            run(find_uv_bin(), "venv", "--python", sys.executable, venv)
            run(find_uv_bin(), "pip", "install", "--python", venv, given, cwd=project.folder)

        return once(f"installed-{route}", prepare).folder / "venv"

    return get


def state_of_package(venv):
    (package,) = venv.glob("lib/*/site-packages/toolchain")
    names = (it for it in files_in(package) if "__pycache__" not in it)
    return {name: (package / name).stat().st_mtime_ns for name in names}


def outside(project):
    return {"cwd": project.folder, "env": project.environment | {"PYTHONPATH": ""}}


@pytest.mark.parametrize("kind", ["direct", "via-sdist"])
def test_a_wheel_holds_the_code_the_recipes_and_the_toolchains(packaged, kind):
    (wheel,) = packaged.glob(f"{kind}/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        found = {name for name in archive.namelist() if ".dist-info/" not in name}
    source = files_in(packaged / "source") - {
        *JUNK,
        *(f"images/{it.name}" for it in ROOT.glob("images/*.py")),
    }
    expected = {it for it in source if it.startswith(("toolchain/", "ptebuild/"))}
    expected |= {
        f"toolchain/shipped/{it}"
        for it in source
        if it.startswith(("recipes/", "images/", "runner/"))
    }
    assert found == expected
    assert {"toolchain/py.typed", "toolchain/output/report.html.jinja"} <= found


def test_the_sdist_holds_the_project_and_no_junk(packaged):
    (sdist,) = packaged.glob("via-sdist/*.tar.gz")
    with tarfile.open(sdist) as archive:
        found = {name.partition("/")[2] for name in archive.getnames()}
    assert {"recipes/resnet18.lock", "images/base.toml", "images/relock.py", "LICENSE"} <= found
    assert not found & set(JUNK)


@pytest.mark.parametrize("route", ROUTES)
def test_the_installed_command_works_without_torch(install, route, project):
    venv = install(route)
    before, command, place = state_of_package(venv), venv / "bin/ptebuild", outside(project)
    assert not list(venv.glob("lib/*/site-packages/*torch*"))
    assert run(command, "--version", **place) == f"ptebuild {__version__}\n"
    assert "resnet18-cpu.pte" in run(command, "check", "resnet18", **place)
    assert str(venv) in run(command, "lock", "resnet18", "--locked", "--offline", **place)
    run(
        venv / "bin/python",
        "-c",
        "from ptebuild import build, verify",
        **place,
    )
    for words, offered in (("ptebuild ve", "verify"), ("ptebuild build resn", "resnet18")):
        asked = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        asked["_PTEBUILD_COMPLETE"] = "complete_bash"
        assert offered in run(command, cwd=project.folder, env=place["env"] | asked).split()
    assert state_of_package(venv) == before


@pytest.mark.slow
def test_resnet18_builds_to_the_same_bytes_from_both_routes(install, project):
    hashes = []
    for route in ROUTES:
        venv = install(route)
        before, command = state_of_package(venv), venv / "bin/ptebuild"
        run(command, "build", "resnet18", "--executor=native", f"--out={route}", **outside(project))
        run(command, "verify", f"{route}/resnet18", **outside(project))
        assert state_of_package(venv) == before
        hashes.append(project.hashes("resnet18", route))
    assert hashes[0] == hashes[1] and sorted(hashes[0]) == ["cpu", "npu"]
    assert project.stages_run("resnet18", "git") == []
    readme = (ROOT / "README.md").read_text()
    assert all(sha256[:12] in readme for sha256 in hashes[0].values())
