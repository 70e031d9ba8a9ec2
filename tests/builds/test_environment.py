"""The environment without CUDA, its layers, and what happens when one is damaged."""

import json
import shutil
import subprocess

import pytest

from tests.marks import docker_is_slow
from tests.project import CPU, FP32, NPU
from toolchain.store.cache import Cache

REARRANGING = """
import einops.layers.torch, torch

def build():
    assert torch.backends.cudnn.version() > 90000
    flat = einops.layers.torch.Rearrange("n c h w -> n (c h w)")
    return torch.nn.Sequential(flat, torch.nn.Linear(768, 4))
"""
CALLING = """
import ctypes

def rows(root):
    ctypes.CDLL("libcublas.so.13").cublasCreate_v2(None)

def opening(root):
    ctypes.CDLL("libcusolver.so.12")
"""


@pytest.fixture
def own_layers(built, project):
    """The toolchain is the shared one, and any other layer is this project's."""
    toolchain = built.layers().toolchain.folder(Cache(built.cache))
    (project.cache / "environments").unlink()
    (project.cache / "environments").mkdir()
    (project.cache / "environments" / toolchain.name).symlink_to(toolchain)
    (project.folder / "rearranging.py").write_text(REARRANGING)
    model = {"factory": "rearranging.py:build"}
    project.recipe(toolchain={"packages": ["einops==0.8.1"]}, model=model, targets={"float": FP32})
    return project


def test_the_record_lists_just_what_is_installed(built):
    prefix = built.layers().toolchain.folder(Cache(built.cache))
    infos = prefix.glob("lib/python3.12/site-packages/*.dist-info")
    installed = {it.name.partition("-")[0].lower().replace("_", "-") for it in infos}
    bill = json.loads((built.folder / "dist/small/sbom.cdx.json").read_text())["components"]
    wheels = {it["name"]: it for it in bill if it["bom-ref"].startswith("wheel:")}
    assert wheels.keys() == installed and "nvidia-cublas" in built.manifest()["left_out"]
    assert wheels["safetensors"]["licenses"][0]["license"]["name"].startswith("Apache")
    states_none = {name for name, it in wheels.items() if "licenses" not in it}
    assert states_none == {"torchao"}


@pytest.mark.parametrize("loader", ["rows", "opening"])
@pytest.mark.slow
def test_a_call_into_a_library_that_is_left_out_names_the_line_and_the_key(project, loader):
    (project.folder / "calling.py").write_text(CALLING)
    project.recipe(data={"loader": f"calling.py:{loader}"})
    said = project.build(status=1).stderr
    assert "`toolchain.cuda: true`" in said and "calling.py" in said


@docker_is_slow
@pytest.mark.slow
def test_packages_are_a_small_layer_that_is_installed_again_when_damaged(own_layers, executor):
    project = own_layers
    project.build(executor=executor)
    layer = project.layers().packages
    assert [wheel.name for wheel in layer.wheels] == ["einops"]
    assert project.manifest()["licenses"]["einops"] == "MIT"
    shutil.rmtree(layer.folder(Cache(project.cache)) / "lib/python3.12/site-packages/einops/layers")
    said = project.build("--no-cache", "--offline", executor=executor, status=3).stderr
    assert "is damaged" in said and "toolchain.packages" not in said
    assert "It is installed again" in project.run("fetch", "small.yaml").stderr
    assert "damaged" not in project.run("fetch", "small.yaml").stderr


@pytest.mark.slow
def test_a_damaged_toolchain_is_found_by_doctor_and_by_a_build(built, own_layers):
    project, (link,) = own_layers, own_layers.cache.glob("environments/*")
    shared = link.resolve()
    link.unlink()
    subprocess.run(["cp", "-a", shared, link], check=True)
    shutil.copy(built.folder / "small.yaml", project.folder)
    shutil.rmtree(link / "lib/python3.12/site-packages/sympy")
    assert "sympy/__init__.py is missing" in project.run("doctor").stdout.replace("\n", " ")
    assert "It is installed again" in project.build().stderr
    assert project.hashes() == built.hashes()


@pytest.mark.slow
def test_all_of_cuda_gives_the_same_bytes(built, project):
    (project.cache / "environments").unlink()
    project.recipe(toolchain={"cuda": True}, targets={"npu": NPU, "cpu": CPU, "float": FP32})
    try:
        project.build()
        assert project.hashes() == built.hashes() and project.manifest()["left_out"] == []
    finally:
        shutil.rmtree(project.cache / "environments")
