"""Locking, with the real uv against the user's index and against a local one."""

import json
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.host.fault_server import FaultServer
from tests.project import NPU
from toolchain.catalog.toolchains import TOOLCHAINS
from toolchain.environment.prefix import host_problem
from toolchain.recipe.lock import ToolchainLock, read_lock
from toolchain.recipe.shipped import IMAGES, shipped_recipes
from toolchain.store.hashing import sha256_of

TESTED = read_lock(IMAGES / "executorch-1.6.0.lock", ToolchainLock).environment


def lock_of(project):
    return json.loads((project.folder / "small.lock").read_text())


def wheels_of(project):
    return {wheel["name"]: wheel for wheel in lock_of(project)["environment"]["wheels"]}


def write_wheel(folder, name, version, requires=()):
    file = folder / f"{name}-{version}-py3-none-any.whl"
    folder.mkdir(parents=True, exist_ok=True)
    needs = "".join(f"Requires-Dist: {it}\n" for it in requires)
    with zipfile.ZipFile(file, "w") as wheel:
        info = f"{name}-{version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        wheel.writestr(f"{info}/METADATA", metadata)
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")
    return file


@pytest.mark.parametrize("name", shipped_recipes())
def test_shipped_locks_are_current_and_hold_no_index(project, name):
    lock = shipped_recipes()[name].with_suffix(".lock")
    if name == "deeplabv3-voc-et1.4":
        assert not lock.exists()
        assert "qnn (https://" in project.run("lock", name, "--offline", status=3).stderr
        return
    project.run("lock", name, "--locked", "--offline")
    assert "://" not in json.dumps(json.loads(lock.read_text())["environment"])


@pytest.mark.parametrize("version", TOOLCHAINS)
def test_a_tested_toolchain_locks_without_a_network(project, version):
    project.recipe(toolchain={"executorch": version})
    project.run("lock", "small.yaml", "--offline")
    image = json.loads((IMAGES / f"executorch-{version}.lock").read_text())
    assert lock_of(project)["environment"] == image["environment"]
    assert wheels_of(project)["torch"]["version"] == TOOLCHAINS[version].torch


def test_only_the_toolchain_and_the_sources_make_a_lock_stale(project):
    project.recipe()
    assert "does not exist" in project.run("lock", "small.yaml", "--locked", status=2).stderr
    project.run("lock", "small.yaml")
    before = lock_of(project)
    project.recipe(seed=5, targets={"npu": NPU}, toolchain={"onednn": False, "torch": "2.15.0"})
    (project.folder / "data/.DS_Store").touch()
    project.run("lock", "small.yaml", "--locked")

    (project.folder / "data/more.txt").touch()
    project.recipe(toolchain={"qnn": "2.47.0", "packages": ["timm"]})
    said = project.run("lock", "small.yaml", "--locked", status=2).stderr
    for change in (
        "toolchain.packages: [] -> ['timm']",
        "qnn.version: 2.51.0 -> 2.47.0",
        "data.sha256",
    ):
        assert change in said
    assert lock_of(project) == before


def test_a_damaged_lock_is_named_and_left_alone(project):
    project.recipe()
    (project.folder / "small.lock").write_text("<<<<<<< HEAD\n")
    assert "small.lock is not a lock" in project.run("lock", "small.yaml", status=2).stderr
    assert (project.folder / "small.lock").read_text() == "<<<<<<< HEAD\n"


def test_an_unpinned_url_is_downloaded_once_and_its_credentials_go_nowhere(project):
    with FaultServer(data=b"weights") as server:
        url = server.url.replace("://", "://me:hunter2@") + "?token=hunter2"
        project.recipe(model={"weights": {"url": url}})
        said = project.run("lock", "small.yaml").stderr
    assert "hunter2" not in said + (project.folder / "small.lock").read_text()
    stored = project.cache / "downloads" / lock_of(project)["sources"]["weights"]["sha256"]
    assert stored.read_bytes() == b"weights"
    project.recipe(model={"weights": {"url": url}}, seed=1, toolchain={"qnn": "2.47.0"})
    project.run("lock", "small.yaml", "--offline")


def test_offline_names_everything_that_is_missing(project):
    if problem := host_problem():
        pytest.skip(problem)
    said = project.run("build", "resnet18", "--offline", "--executor", "native", status=3).stderr
    for part in (
        "qnn (pypi:",
        "weights (https://huggingface.co/",
        "data (pypi:",
        "the environment",
    ):
        assert part in said


def test_a_pypi_source_is_locked_from_the_index(project):
    project.recipe(data={"source": {"pypi": "foolbox==3.3.4"}})
    project.run("lock", "small.yaml")
    assert lock_of(project)["sources"]["data"]["sha256"].startswith("11049d515d38e765")
    project.recipe(data={"source": {"pypi": "foolbox==3.3.4", "sha256": "0" * 64}})
    said = project.run("fetch", "small.yaml", "--only", "data", status=3).stderr
    assert "0" * 64 in said and "11049d515d38e765" in said


def test_packages_change_the_lock_only_by_what_they_add(project):
    project.recipe(toolchain={"packages": ["einops"]})
    project.run("lock", "small.yaml")
    wheels = wheels_of(project)
    assert wheels.pop("einops")["sha256"]
    assert list(wheels.values()) == [wheel.model_dump() for wheel in TESTED.wheels]
    assert lock_of(project)["environment"]["conda"] == [it.model_dump() for it in TESTED.conda]


def test_an_added_index_comes_first_and_its_address_stays_out(project, tmp_path):
    wheel = write_wheel(tmp_path / "index/torch", "torch", "2.15.0+cpu")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "index")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project.recipe(toolchain={"indexes": [f"http://me:hunter2@127.0.0.1:{server.server_port}"]})
        try:
            project.run("lock", "small.yaml")
        finally:
            server.shutdown()
    wheels = wheels_of(project)
    assert wheels["torch"] == {
        "name": "torch",
        "version": "2.15.0+cpu",
        "sha256": [sha256_of(wheel)],
    }
    assert "nvidia-cublas" not in wheels
    text = (project.folder / "small.lock").read_text()
    assert "127.0.0.1" not in text and "hunter2" not in text


def test_executorch_may_be_a_wheel(project):
    wheel = write_wheel(project.folder, "executorch", "1.6.0+mine", ["torch"])
    project.recipe(toolchain={"executorch": {"path": wheel.name}})
    project.run("lock", "small.yaml")
    assert wheels_of(project)["executorch"]["sha256"] == [sha256_of(wheel)]
    assert str(project.folder) not in (project.folder / "small.lock").read_text()
    wheel.write_text("not a wheel")
    assert "is not a wheel of executorch" in project.run("lock", "small.yaml", status=2).stderr
