"""Lists what a torch needs of the CUDA libraries, from a full install. It calls readelf."""

import ctypes
import re
import subprocess
from pathlib import Path

from toolchain.environment.cuda import Library, StandIns
from toolchain.recipe.lock import Environment

# torch and ExecuTorch call the runtime as they load, and it takes 3 MB.
KEPT = "nvidia-cuda-runtime"
VERSION_QUERIES = ("cudnnGetVersion", "cudnnGetCudartVersion")
# torch opens these only for a GPU.
NEVER_LOADED = ("libcaffe2_nvrtc.so", "libtorch_cuda_linalg.so")


def readelf(option: str, file: Path) -> str:
    return subprocess.check_output(["readelf", "--wide", option, file], text=True)


def symbols(file: Path) -> list[list[str]]:
    """Rows of number, value, size, type, binding, visibility, section and name."""
    rows = (line.split() for line in readelf("--dyn-syms", file).splitlines())
    return [row[:8] for row in rows if len(row) >= 8 and re.fullmatch(r"\d+:", row[0])]


def list_stand_ins(environment: Environment, site_packages: Path) -> StandIns:
    (runtime,) = site_packages.glob("nvidia/*/lib/libcudart.so.*")
    real = {it.name: it for it in site_packages.glob("nvidia/*/lib/*.so.*") if it != runtime}
    linked, wanted = set(), set()
    for package in ("torch", "torchao", "torchvision", "executorch"):
        for file in (site_packages / package).rglob("*.so"):
            needed = re.findall(r"\(NEEDED\).*\[(.+)\]", readelf("--dynamic", file))
            if file.name not in NEVER_LOADED and any(re.match("lib.*(cu|nv)", it) for it in needed):
                linked |= real.keys() & needed
                wanted |= {row[7].partition("@")[0] for row in symbols(file) if row[6] == "UND"}
    names = (wheel.name for wheel in environment.wheels)
    return StandIns(
        torch=next(wheel.sha256 for wheel in environment.wheels if wheel.name == "torch"),
        wheels=[it for it in names if it.startswith(("nvidia-", "cuda-")) and it != KEPT],
        folder=runtime.parent.relative_to(site_packages).as_posix(),
        libraries={name: describe(real[name], wanted) for name in sorted(linked)},
    )


def describe(file: Path, wanted: set[str]) -> Library:
    library, versions = Library(version=None, functions=[], answers={}, variables={}), set()
    for _, _, size, kind, _, _, section, full in sorted(symbols(file), key=lambda it: it[7]):
        name, _, version = full.partition("@@")
        # A C++ name is one of the standard library's, which any library may carry a copy of.
        if section == "UND" or name.startswith("_Z") or name not in wanted:
            continue
        versions.add(version or None)
        if name in VERSION_QUERIES:
            library.answers[name] = ctypes.CDLL(str(file))[name]()
        elif kind == "OBJECT":
            library.variables[name] = int(size, 0)
        else:
            library.functions.append(name)
    (library.version,) = versions or {None}
    return library
