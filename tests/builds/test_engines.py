"""Engines as companies and dev containers set them up, each started for its test."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.engines import NOBODY, own_engine
from toolchain.environment.image import layer_of_a_program
from toolchain.errors import BuildError
from toolchain.executors.engine import Traits, connected
from toolchain.executors.images import add_image, find_image

pytestmark = pytest.mark.usefixtures("docker_engine")
REMAPPED = {"userns-remap": "nobody:nogroup"}
CONTAINERD = {"features": {"containerd-snapshotter": True}, "storage-driver": "native"}


def findings(project, engine):
    project.variables = engine.variables
    return {it["subject"]: it for it in json.loads(project.run("doctor", "--json").stdout)}


@pytest.fixture
def bare(project):
    """Without environments, which `doctor` would read whole."""
    (project.cache / "environments").unlink()
    return project


def containerd_engine(**options):
    version = subprocess.check_output(["dockerd", "--version"], text=True).split()[2]
    if int(version.partition(".")[0]) < 24:
        pytest.skip("the containerd store needs dockerd 24 or later")
    return own_engine(settings=CONTAINERD, **options)


@pytest.mark.slow
def test_an_engine_that_sees_other_paths_is_passed_over(built, project):
    shutil.copy(built.folder / "small.yaml", project.folder)
    with own_engine(mounts=[f"-t tmpfs tmpfs {project.folder}"]) as engine:
        project.variables = engine.variables
        said = project.build("--target", "float", executor="auto").stderr
        assert "path does not exist" in said and "uses the native executor" in said
        assert project.hashes() == {"float": built.hashes()["float"]}
        assert project.manifest()["run"]["executor"] == "native"
        assert "path does not exist" in project.build(executor="docker", status=1).stderr
        with engine.client() as client:
            assert sum(it["Size"] for it in client.api.images()) < 10_000
            assert client.api.containers(all=True) == []


def test_doctor_runs_the_probe(bare):
    with own_engine(mounts=[f"-t tmpfs tmpfs {bare.cache}"]) as engine:
        found = findings(bare, engine)["engine"]
    assert found["state"] == "warning" and "path does not exist" in found["detail"]


def test_a_remapped_engine_passes_the_probe_and_its_small_disk_is_named(bare):
    with own_engine(settings=REMAPPED, disk="100m") as engine:
        found = findings(bare, engine)
        assert found["engine"]["state"] == "ok" and found["engine's disk"]["state"] == "warning"
        bare.recipe()
        said = bare.build(executor="docker", status=1).stderr
    assert "MB free, and the image needs 2.1 GB" in said and "install" not in said


@pytest.mark.slow
@pytest.mark.parametrize("store", ["classic", "containerd"])
def test_a_failed_unpack_is_an_error_and_leaves_no_image(store, tmp_path, monkeypatch):
    """The containerd store has room for the archive, but not for the layer beside it."""
    (tmp_path / "large").write_bytes(os.urandom(60 * 2**20))
    started = own_engine(disk="50m") if store == "classic" else containerd_engine(disk="100m")
    with started as engine:
        monkeypatch.setenv("DOCKER_HOST", engine.variables["DOCKER_HOST"])
        with pytest.raises(BuildError, match="no space left"), connected() as client:
            add_image(client, Traits.of(client), "a" * 64, layer_of_a_program(tmp_path / "large"))
        with connected() as client:
            assert find_image(client, "a" * 64) is None


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["remapped", "containerd"])
def test_other_engines_give_the_same_bytes(built, project, kind):
    shutil.copy(built.folder / "small.yaml", project.folder)
    with own_engine(settings=REMAPPED) if kind == "remapped" else containerd_engine() as engine:
        project.variables = engine.variables
        project.build(executor="docker")
    assert project.hashes() == built.hashes()


@pytest.mark.slow
def test_a_rootless_engine_gives_the_same_bytes(built, new_project):
    with own_engine(rootless=True) as engine, tempfile.TemporaryDirectory() as name:
        project = new_project(Path(name))
        shutil.copy(built.folder / "small.yaml", project.folder)
        for part in project.cache.iterdir():
            part.unlink()  # the shared cache is closed to this user
        for path in (Path(name), *Path(name).rglob("*")):
            os.chown(path, NOBODY, NOBODY)
        project.variables = engine.variables | {"HOME": name}
        as_nobody = {"user": NOBODY, "group": NOBODY, "extra_groups": [70_000]}
        try:
            project.run("--version", **as_nobody)
        except (PermissionError, AssertionError):
            pytest.skip("the user nobody cannot run this checkout on this Python")
        project.build(executor="docker", **as_nobody)
        assert project.hashes() == built.hashes()
