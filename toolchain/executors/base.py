"""What both executors provide, and the variables that both give the worker."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from toolchain.catalog.backends import sdks
from toolchain.environment.layers import Layer, Layers
from toolchain.environment.prefix import Installer
from toolchain.protocol.events import Settings
from toolchain.store.cache import Cache

PACKAGE = Path(__file__).resolve().parents[1]
WORKER_ARGUMENTS = ("-B", "-m", "toolchain.worker")

# One instruction set and one thread, for the reasons in docs/explanation/reproducibility.md.
_PINNED = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_CBWR": "COMPATIBLE",
    "OPENBLAS_CORETYPE": "Haswell",
    "OPENBLAS_L2_SIZE": "256",  # or else a Zen 5 gets larger blocks, also with those kernels
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "PYTHONSAFEPATH": "1",
    "PYTHONUNBUFFERED": "1",
    "LC_ALL": "C",
    "TZ": "UTC",
    "USER": "ptebuild",
    "HOSTNAME": "ptebuild",
    # Reuse freed activations instead of mapping and faulting them in again for every layer.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
}


@dataclass(frozen=True)
class Launch:
    work: Path  # the one folder that the worker may write to
    readable: list[Path]
    settings: Settings


class Channel(Protocol):
    def send(self, data: bytes) -> None: ...

    def receive(self) -> Iterator[bytes]:
        """The worker's standard output, in pieces of any size, until it ends."""

    def hang_up(self) -> None:
        """Close the worker's input, which tells it to end."""


class Executor(Protocol):
    name: str
    not_isolated: tuple[str, ...]

    def try_out(self, layers: Layers, cache: Cache, sources: Collection[Path]) -> None:
        """Raises BuildError if it could not run the worker on these, before any install."""

    def is_ready(self, layers: Layers, cache: Cache) -> bool:
        """Whether it can start this environment without a network."""

    def prepare(self, installer: Installer) -> None:
        """Install the environment, if that has not been done."""

    def start(self, installer: Installer, launch: Launch) -> AbstractContextManager[Channel]:
        """Run the worker. Nothing that it started outlives the block."""

    def facts(self) -> dict[str, str]:
        """For the record."""


def is_on_disk(layer: Layer | None, cache: Cache) -> bool:
    return layer is None or layer.folder(cache).is_dir()


def worker_variables(prefix: Path, work: Path) -> dict[str, str]:
    roots = {sdk.root_variable: f"{work}/{name}" for name, sdk in sdks().items()}
    libraries = [f"{work}/{name}/{sdk.libraries}" for name, sdk in sdks().items()]
    return {
        **_PINNED,
        **roots,
        "PATH": f"{prefix}/bin:{work}/packages/bin",
        "PYTHONUSERBASE": f"{work}/packages",
        "HOME": f"{work}/home",
        "TMPDIR": f"{work}/tmp",
        "PYTHONPATH": f"{work}/python",
        "LD_LIBRARY_PATH": ":".join([*libraries, f"{prefix}/lib", f"{work}/lib"]),
    }


def furnish(work: Path, prefix: Path, packages: Path | None) -> None:
    """Make the folders that `worker_variables` names."""
    for name in ("home", "tmp", "python", "lib"):
        (work / name).mkdir(exist_ok=True)
    # The SDK zip asks for LLVM's unwinder, which conda-forge lacks; GCC's has the same interface.
    (work / "lib/libunwind.so.1").symlink_to(prefix / "lib/libgcc_s.so.1")
    # A link, so that the worker sees this package but not the host's other packages.
    (work / "python/toolchain").symlink_to(PACKAGE)
    if packages:
        (work / "packages").symlink_to(packages)
