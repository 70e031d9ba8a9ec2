"""ptebuild, installed from its wheel for Debian's Arm Python, under qemu-user."""

import shutil
import sys

from tests.debian import unpack
from tests.docs import ROOT
from toolchain.store.uv import run_uv

PYTHON = ("python3.11-minimal", "libpython3.11-minimal", "libpython3.11-stdlib")
LIBRARIES = "libc6 libgcc-s1 libssl3 zlib1g libexpat1 libffi8 libbz2-1.0 liblzma5 libsqlite3-0"


def install(folder):
    unpack([f"{it}/bookworm" for it in (*PYTHON, *LIBRARIES.split())], folder / "root", "arm64")
    target = ["--python", sys.executable, "--python-version", "3.11", "--target", folder / "site"]
    target += ["--python-platform", "aarch64-manylinux_2_28", "--compile-bytecode"]
    run_uv(["install", *target, ROOT], folder, "install ptebuild for Arm")
    # The kernel would not know how to start a program for Arm.
    real = (uv := folder / "site/bin/uv").rename(folder / "uv-for-arm")
    uv.write_text(f'#!/bin/sh\nexec {" ".join(_emulator(folder))} {real} "$@"\n')
    uv.chmod(0o755)
    (python := folder / "python").write_text(
        f"#!/bin/sh\nexport PYTHONHOME={folder}/root/usr PYTHONPATH={folder}/site\n"
        f'exec {" ".join(_emulator(folder))} -0 {python} {folder}/root/usr/bin/python3.11 "$@"\n'
    )
    python.chmod(0o755)


def _emulator(folder):
    return [shutil.which("qemu-aarch64"), "-cpu", "cortex-a76", "-L", str(folder / "root")]
