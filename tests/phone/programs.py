"""The runner and the chat's library for this machine, and Debian's adb and adbd.

Debian's packages are unpacked and not installed, since installing adbd starts it.
"""

import platform
import shutil
import subprocess
from pathlib import Path

from tests.debian import unpack
from tests.docs import ROOT
from tests.in_environment import locked_environment
from toolchain.catalog.toolchains import DEFAULT_EXECUTORCH
from toolchain.store.uv import run_uv

PARTS = ("log", "base", "boringssl", "cutils", "ziparchive")
BACKPORTS = ("adb", "adbd", *(f"android-lib{it}" for it in PARTS))
ARM_COMPILER, ARM_LIBRARIES = "aarch64-linux-gnu-g++", "/usr/aarch64-linux-gnu"
TOKENIZERS = "pytorch-tokenizers==1.5.0"
NO_VSOCK = """
#define _GNU_SOURCE
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
int socket(int domain, int type, int protocol) {
  if (domain == AF_VSOCK) return errno = EACCES, -1;
  return syscall(SYS_socket, domain, type, protocol);
}
"""


def why_not_here():
    if missing := [it for it in ("g++", "unshare", "nsenter", "apt-get") if not shutil.which(it)]:
        return f"there is no {missing[0]}"
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
        return "adbd comes from Debian 12's backports, and this is another system"
    tried = subprocess.run(
        ["unshare", "--net", "--mount", "--pid", "--fork", "true"], capture_output=True, text=True
    )
    return f"adbd cannot be confined: {tried.stderr.strip()}" if tried.returncode else None


def unpack_adb(folder):
    backports = (f"{it}/bookworm-backports" for it in BACKPORTS)
    unpack([*backports, "libprotobuf32", "libusb-1.0-0"], folder)
    shim = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "no_vsock.so"]
    subprocess.run(shim, input=NO_VSOCK, text=True, check=True)


def link_runner(file, with_language_kernels=False):
    return _link(file, [ROOT / "runner/runner.cpp"], with_language_kernels)


def link_runner_for_arm(folder):
    """Against ExecuTorch's aarch64 wheel."""
    with locked_environment("resnet18") as (python, _, work):
        target = ["--python", python[-2], "--target", folder, "--no-deps"]
        target += ["--python-platform", "aarch64-manylinux_2_28"]
        run_uv(["install", *target, f"executorch=={DEFAULT_EXECUTORCH}"], work, "install for Arm")
    wheel = folder / "executorch"
    _compile(ARM_COMPILER, folder / "runner", [ROOT / "runner/runner.cpp"], wheel, [wheel / "lib"])


def link_chat(sources, folder):
    """ExecuTorch's tokenizer is published only as a Python extension, which exports its classes."""
    unpack(["nlohmann-json3-dev", "libre2-dev"], folder)  # its headers include theirs
    with locked_environment("resnet18") as (python, _, work):
        target = ["--python", python[-2], "--target", folder, "--no-deps"]
        run_uv(["install", *target, TOKENIZERS], work, "install ExecuTorch's tokenizer")
    (extension,) = folder.glob("pytorch_tokenizers/*.so")
    jdk = Path(shutil.which("javac")).resolve().parents[1]
    headers = (extension.with_name("include"), folder / "usr/include")
    headers += (jdk / "include", jdk / "include/linux")
    arguments = ["-shared", "-fPIC", *(f"-isystem{it}" for it in headers)]
    arguments += [sources / "language_model_jni.cpp", extension]
    _link(folder / "libptebuild_chat.so", arguments, with_language_kernels=True)


def _link(file, arguments, with_language_kernels):
    """Against the locked wheel. Returns the environment that holds its libraries."""
    with locked_environment("resnet18") as (_, variables, _):
        prefix = Path(variables["PATH"].partition(":")[0]).parent
    (wheel,) = prefix.glob("lib/python3.??/site-packages/executorch")
    # The wheel has the kernels of language models only as a part of its Python extension.
    folders = (wheel / "lib", prefix / "lib", wheel / "extension/llm/custom_ops")
    folders += (wheel.parent / "torch/lib",)
    for_language = ("-lcustom_ops_aot_lib", "-lpython3.12") if with_language_kernels else ()
    _compile("g++", file, arguments, wheel, folders, "-lexecutorch_backend_qnn", *for_language)
    return prefix


def _compile(compiler, file, arguments, wheel, folders, *libraries):
    headers = (wheel / "include", wheel / "include/executorch/runtime/core/portable_type/c10")
    parts = ("backend_xnnpack", "kernels_optimized", "kernels_quantized", "threadpool")
    subprocess.run(
        [
            *(compiler, "-std=c++17", "-Wall", "-Wextra", "-Werror", "-o", file),
            *(f"-isystem{it}" for it in headers),
            *("-DC10_USING_CUSTOM_GENERATED_MACROS", *arguments),
            *(f"-Wl,-L{it},-rpath,{it}" for it in folders),
            "-Wl,--no-as-needed,--disable-new-dtags,--allow-shlib-undefined",
            *("-lexecutorch", *(f"-lexecutorch_{it}" for it in parts), *libraries),
        ],
        check=True,
    )
