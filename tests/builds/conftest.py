"""These tests run the real compilers and the real engine, on one shared environment."""

import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from tests.builds.hub_recipes import DATA, in_python
from tests.project import CPU, FP32, NPU, Project
from toolchain.environment.prefix import host_problem
from toolchain.errors import BuildError
from toolchain.store.cache import Cache

SHARED_PARTS = ("environments", "qnn", "downloads", "hashes", "mutexes")


def pytest_runtest_setup(item):
    if problem := host_problem():
        pytest.skip(problem)


@pytest.fixture(scope="session")
def new_project():
    """Makes a project whose stage cache is empty, and whose large downloads are the user's."""
    shared = Cache.default()

    def make(folder):
        (folder / "cache").mkdir(parents=True)
        for part in SHARED_PARTS:
            (folder / "cache" / part).symlink_to(shared.folder(part))
        return Project(folder / "project", folder / "cache")

    return make


@pytest.fixture
def project(new_project, tmp_path):
    return new_project(tmp_path)


@pytest.fixture(scope="session")
def docker_engine():
    from toolchain.executors.container import DockerExecutor

    try:
        DockerExecutor()
    except BuildError as error:
        pytest.skip(f"no Docker engine answers: {error.__cause__}")


@pytest.fixture(params=["native", "docker"])
def executor(request):
    if request.param == "docker":
        request.getfixturevalue("docker_engine")
    return request.param


@pytest.fixture(scope="session")
def once(new_project, tmp_path_factory):
    """Calls `prepare(project)` once for all test processes. Do not change what it returns."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def get(name, prepare):
        folder = base / name
        with FileLock(base / f"{name}.lock"):
            if not (folder / "ready").exists():
                shutil.rmtree(folder, ignore_errors=True)
                prepare(new_project(folder))
                (folder / "ready").touch()
        return Project(folder / "project", folder / "cache")

    return get


@pytest.fixture(scope="session")
def built(once):
    """small.yaml, built natively into dist/small for the targets npu, cpu and float."""

    def prepare(project):
        project.recipe(targets={"npu": NPU, "cpu": CPU, "float": FP32})
        project.build("--jobs", "2")

    return once("built", prepare)


@pytest.fixture
def warm(built, project):
    """A project of its own that starts as a copy of `built`, stage cache included."""
    shutil.copytree(built.folder, project.folder, dirs_exist_ok=True)
    for part in ("stages", "history", "places"):
        shutil.copytree(built.cache / part, project.cache / part)
    return project


@pytest.fixture(scope="session")
def photos():
    if not (folder := os.environ.get("PTEBUILD_TEST_DATA")):
        pytest.skip("PTEBUILD_TEST_DATA does not name a folder of real photos")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def tiny(once):
    made = once("tiny", lambda it: in_python(it.folder, "tiny_repositories.py", "tiny"))
    return made.folder / "tiny"


@pytest.fixture
def hub_recipe(project, tiny):
    def write(name, task, target, evaluation=3, calibration=8, **changes):
        data = DATA[task] | {"source": {"path": str(tiny / DATA[task]["source"])}}
        model = {"factory": None, "hub": {"path": str(tiny / name)}, "task": task}
        model |= {"args": {"context": 32}} if task.endswith("generation") else {}
        data |= {"calibration": calibration, "evaluation": evaluation}
        project.recipe(model=model, data=data, targets={"one": target}, **changes)

    return write
