"""How a lock is split into layers, and how damage to one is found."""

import os
import shutil

import pytest

from toolchain.environment.image import layer_of_a_prefix
from toolchain.environment.inventory import distrust, find_damage, take_inventory
from toolchain.environment.layers import layers_of
from toolchain.recipe.lock import Environment, Lock, ToolchainLock, Wheel, read_lock
from toolchain.recipe.schema import Toolchain
from toolchain.recipe.shipped import IMAGES, RECIPES

TESTED = read_lock(IMAGES / "executorch-1.6.0.lock", ToolchainLock).environment


def with_wheel(name):
    others = [wheel for wheel in TESTED.wheels if wheel.name != name]
    wheel = Wheel(name=name, version="9", sha256=["9" * 64])
    return Environment(conda=TESTED.conda, wheels=[*others, wheel])


@pytest.mark.parametrize("lock", sorted(IMAGES.glob("*.lock")), ids=lambda it: it.stem)
def test_each_tested_toolchain_leaves_cuda_out(lock):
    layers = layers_of(read_lock(lock, ToolchainLock).environment, Toolchain())
    kept = [it.name for it in layers.toolchain.wheels if it.name.startswith(("nvidia", "cuda"))]
    assert kept == ["nvidia-cuda-runtime"] and layers.packages is None


def test_the_shipped_recipes_share_one_toolchain():
    locks = [read_lock(path, Lock).environment for path in RECIPES.glob("*.lock")]
    layered = [layers_of(environment, Toolchain()) for environment in locks]
    assert len({it.toolchain.name for it in layered}) == 1 < len({it.digest for it in layered})


@pytest.mark.parametrize(
    ("environment", "asked"),
    [
        (TESTED, Toolchain(cuda=True)),
        (TESTED, Toolchain(packages=["Nvidia_CuBLAS"])),
        (with_wheel("torch"), Toolchain()),
    ],
)
def test_the_key_a_named_wheel_or_an_untested_torch_brings_all_of_cuda(environment, asked):
    layers = layers_of(environment, asked)
    assert layers.toolchain.wheels == environment.wheels and layers.left_out == []
    assert layers.digest != layers_of(TESTED, Toolchain()).digest


def test_a_moved_wheel_gets_a_toolchain_of_its_own():
    moved, plain = (layers_of(it, Toolchain()) for it in (with_wheel("numpy"), TESTED))
    assert moved.packages is None and moved.toolchain.name != plain.toolchain.name


@pytest.fixture
def layer(tmp_path):
    (tmp_path / "layer/lib").mkdir(parents=True)
    (tmp_path / "layer/lib/a.py").write_text("one")
    (tmp_path / "layer/python").symlink_to("lib/a.py")
    take_inventory(tmp_path / "layer")
    return tmp_path / "layer"


def overwrite_unnoticed(file):
    before = file.stat()
    file.write_text("two")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("harm", "found"),
    [
        (lambda it: shutil.rmtree(it / "lib"), "lib/a.py is missing"),
        (lambda it: overwrite_unnoticed(it / "lib/a.py"), "lib/a.py was changed"),
        (lambda it: (it / "lib/a.py").chmod(0o755), "lib/a.py was changed"),
        (lambda it: (it / "lib/b.pth").touch(), "lib/b.pth was added"),
        (
            lambda it: (it / "inventory.json").write_text("{"),
            "inventory.json is missing or damaged",
        ),
    ],
)
def test_damage_is_found_each_time(layer, harm, found):
    assert find_damage(layer) is None
    harm(layer)
    assert find_damage(layer) == find_damage(layer) == found


def test_a_copy_and_stray_bytecode_are_no_damage(layer, tmp_path):
    copy = shutil.copytree(layer, tmp_path / "copy", symlinks=True)
    (copy / "lib/__pycache__").mkdir()
    (copy / "lib/__pycache__/a.pyc").touch()
    assert find_damage(copy) is None


def test_stray_bytecode_stays_out_of_the_image(tmp_path):
    def image():
        return b"".join(layer_of_a_prefix(tmp_path, lambda *_: None, consume=False).blocks())

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    write("lib/__pycache__/a.pyc", "compiled by the installer")
    (tmp_path / "share/empty").mkdir(parents=True)
    fresh = image()
    take_inventory(tmp_path)
    write("lib/__pycache__/a.opt-1.pyc", "left by python -O")
    write("share/__pycache__/b.pyc", "left by an import")
    assert image() == fresh and b"compiled by the installer" in fresh


def test_a_distrusted_layer_is_read_whole(layer):
    (layer / "lib/a.py").write_text("two")
    os.utime(layer / "inventory.json", (2**32, 2**32))  # as if the disk had changed it unseen
    assert find_damage(layer) is None
    distrust(layer)
    assert find_damage(layer) == "lib/a.py was changed"
