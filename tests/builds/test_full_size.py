"""The shipped recipes, other toolchains and other CPUs."""

import json
import os
import shutil
import zipfile
from contextlib import closing
from dataclasses import replace

import docker
import pytest
import yaml

import ptebuild
from tests.project import CPU, NPU
from toolchain.catalog.backends import BACKENDS
from toolchain.catalog.backends.qnn import QNN, SDK
from toolchain.environment.image import layer_of_a_prefix
from toolchain.environment.layers import layers_of
from toolchain.environment.prefix import Installer
from toolchain.errors import BuildError
from toolchain.executors.container import DockerExecutor
from toolchain.executors.native import NativeExecutor
from toolchain.pipeline.build import BuildOptions, build_recipe
from toolchain.progress import Progress
from toolchain.recipe.load import load_recipe
from toolchain.recipe.lock import ToolchainLock, read_lock
from toolchain.recipe.schema import Toolchain
from toolchain.recipe.shipped import IMAGES
from toolchain.store.cache import Cache
from toolchain.store.sources import SourceStore

pytestmark = pytest.mark.slow


def extend(project, base, **changes):
    (project.folder / "small.yaml").write_text(yaml.safe_dump({"extends": base} | changes))


def rebuilds_elsewhere(project, new_project, folder, executor, *options):
    stranger = new_project(folder)
    shutil.copytree(project.folder / "dist/small", stranger.folder / "copy")
    done = stranger.run("verify", "copy", "--rebuild", "--executor", executor, "--json", *options)
    return {file["verdict"] for file in json.loads(done.stdout)["files"]} == {"identical"}


def test_resnet18(project, new_project, tmp_path, docker_engine):
    project.run("init", "small.yaml")
    project.build()
    assert all(it["sqnr_db"] >= 20 for it in project.artifacts().values())
    assert project.manifest()["run"]["warnings"] == []
    assert rebuilds_elsewhere(project, new_project, tmp_path / "stranger", "docker")


def test_deeplabv3_on_real_photos(project, new_project, tmp_path, docker_engine, photos):
    data = {"source": {"path": str(photos / "voc2012")}}
    extend(project, "deeplabv3-voc", model={"weights": None}, data=data)
    project.build(executor="docker")
    manifest = project.manifest()
    (artifact,) = manifest["artifacts"]
    assert artifact["partitions"] == 1 and 61.2e6 < artifact["bytes"] < 62.2e6
    assert len(manifest["calibration"]["samples"]) == 100
    assert "miou" in artifact["evaluation"]["pte"]["metrics"]
    assert manifest["run"]["peak_memory_bytes"] < 2.5e9 and manifest["run"]["warnings"] == []
    source = f"--source=data={photos / 'voc2012'}"  # since an output holds no path
    assert rebuilds_elsewhere(project, new_project, tmp_path / "stranger", "native", source)


def test_mobilenetv3_fails_at_8a8w_and_ships_under_auto(project, photos):
    data = {"source": {"path": str(photos / "imagenet")}, "calibration": 40, "evaluation": 160}
    data["args"] = {"glob": None, "labels": "labels.csv"}
    targets = {"npu": {"precision": "8a8w"}, "cpu": None}
    extend(project, "mobilenetv3-small", data=data, targets=targets)
    assert "The loss comes from quantization" in project.build(status=4).stderr
    extend(project, "mobilenetv3-small", data=data, targets={"cpu": None})
    project.build()
    artifact = project.artifacts()["npu"]
    figures = artifact["evaluation"]["pte"]
    assert artifact["bytes"] < 3.5e6 and figures["scored_samples"] == 160
    assert figures["reference_metrics"]["top1"] - figures["metrics"]["top1"] <= 3


def test_minilm_ships_with_the_cast_repair_and_not_without(project):
    unrepaired = NPU | {"precision": "16a8w", "repairs": {"casts": False, "cpu_fallback": False}}
    extend(project, "all-minilm-l6-v2", targets={"unrepaired": unrepaired})
    project.build(status=4)
    artifacts = project.artifacts("small.failed")
    assert artifacts.pop("unrepaired")["lost_in"] == "lowering" and len(artifacts) == 2
    for artifact in artifacts.values():
        assert artifact["status"] == "passed"
        assert artifact["evaluation"]["pte"]["outputs"]["0"]["cosine"] >= 0.99


def test_executorch_1_4_builds_for_xnnpack_and_reaches_the_qnn_compiler(project, monkeypatch):
    """Its own SDK cannot be had here, so it meets one that `check` would refuse."""
    lenient = replace(SDK, why_unpaired=lambda executorch, qnn: None)
    monkeypatch.setitem(BACKENDS, "qnn", replace(QNN, sdk=lenient))
    monkeypatch.setenv("PTEBUILD_CACHE_DIR", str(project.cache))
    versions = {"executorch": "1.4.0", "qnn": "2.51.0"}
    recipe = project.recipe(toolchain=versions, targets={"cpu": CPU, "npu": NPU})
    with pytest.raises(BuildError, match="npu:SM8550: lower failed"):
        ptebuild.build(recipe, out=project.folder / "dist", executor="native")
    assert project.manifest("small.failed")["toolchain"]["torch"] == "2.13.0"
    cpu, npu = project.artifacts("small.failed").values()
    assert cpu["status"] == "passed" and cpu["sqnr_db"] > 20 and "calibrate" in npu["stages"]
    assert "14001" in (project.folder / "dist/small.failed/build.log").read_text()


def test_executorch_from_a_wheel_source_gives_the_same_bytes(built, project):
    project.recipe(toolchain={"executorch": {"pypi": "executorch==1.6.0", "version": "1.6.0"}})
    (project.cache / "environments").unlink()  # the same wheels would share the prefix
    try:
        project.build()
    finally:
        shutil.rmtree(project.cache / "environments")
    assert project.hashes()["cpu"] == built.hashes()["cpu"]


def test_an_sdk_zip_or_folder_gives_the_wheels_bytes_and_must_match_its_pin(
    built, project, executor
):
    wheel = Cache.default().folder("qnn/downloads") / SDK.releases["2.51.0"]["sha256"]
    folder = project.folder / "qairt/2.51.0.260929"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "lib")
    (folder / "lib/onnxruntime_qnn").rename(folder / SDK.libraries)
    with zipfile.ZipFile(project.folder / "sdk.zip", "w") as archive:
        for file in folder.rglob("*.so*"):
            archive.write(file, file.relative_to(project.folder))

    def build(path, version, status=0):
        project.recipe(toolchain={"qnn": {"path": path, "version": version}}, targets={"npu": NPU})
        return project.build(executor=executor, status=status)

    for path in ("sdk.zip", "qairt/2.51.0.260929"):
        build(path, "2.51.0.260929")
        assert project.hashes()["npu"] == built.hashes()["npu"]
    assert "its library reports v2.51.0" in build("qairt", "2.50.40", status=2).stderr


@pytest.mark.parametrize("cpu", ["Haswell", "EPYC-Rome"])
def test_intel_and_amd_cpus_give_the_same_bytes(once, project, cpu, monkeypatch):
    if not (qemu := shutil.which("qemu-x86_64")):
        pytest.skip("needs qemu-x86_64, from Debian's qemu-user")
    searching = {"backend": "xnnpack", "gates": {"min_sqnr_db": 80}}
    changes = {
        "model": {"factory": "nets.py:Varied"},
        "data": {"calibration": 4, "evaluation": 1},
        "targets": {"npu": NPU, "cpu": searching},
    }

    def on_this_cpu(reference):
        reference.recipe(**changes)
        reference.build()

    monkeypatch.setenv("PTEBUILD_CACHE_DIR", str(project.cache))
    options = BuildOptions(
        out=project.folder / "dist", executor=NativeExecutor([qemu, "-cpu", cpu])
    )
    result = build_recipe(load_recipe(project.recipe(**changes)), options, Progress())
    assert result.error is None
    emulated, native = (
        {name: (it["stages"], it["search"]) for name, it in each.artifacts().items()}
        for each in (project, once("varied", on_this_cpu))
    )
    assert emulated == native
    assert {"clipping", "mixing"} <= {it["step"] for it in native["cpu"][1]["trials"]}


def test_one_lock_gives_one_image_from_any_cache_folder(docker_engine, tmp_path):
    environment = read_lock(IMAGES / "executorch-1.6.0.lock", ToolchainLock).environment
    layers = layers_of(environment, Toolchain())
    loaded = DockerExecutor().image(Installer(layers, SourceStore(Cache.default(), Progress())))
    elsewhere = Installer(layers, SourceStore(Cache(tmp_path / "other cache"), Progress()))
    with elsewhere.store.cache.scratch() as scratch:
        umask = os.umask(0o077)
        try:
            prefix = elsewhere.install_into(layers.toolchain, scratch)
        finally:
            os.umask(umask)
        layer = layer_of_a_prefix(prefix, lambda *_: None, consume=True)
        assert sum(map(len, layer.blocks())) == layer.size
    with closing(docker.from_env()) as client:
        assert client.api.inspect_image(loaded)["RootFS"]["Layers"] == [f"sha256:{layer.sha256}"]
