"""Installing a locked environment into a folder whose bytes depend on the lock alone."""

import os
import platform
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from toolchain.environment.conda import install_conda
from toolchain.errors import BuildError, SourceError, UsageError
from toolchain.recipe.lock import Environment
from toolchain.sources.cache import Cache, move_whole, remove_tree
from toolchain.sources.store import SourceStore, missing_offline
from toolchain.sources.uv import PLATFORM, run_uv

HOME_IN_IMAGE = "/opt/ptebuild"
GLIBC = "x86_64-conda-linux-gnu/sysroot/lib64"
_UNUSED = ("conda-meta", f"{GLIBC}/locale", "share/terminfo", "lib/terminfo", "share/man")
# Bytecode can depend on what a process compiled before, so the split never follows the cores.
_COMPILE_SHARDS = 4


def host_problem() -> str | None:
    if (platform.system(), platform.machine()) == ("Linux", "x86_64"):
        return None
    return (
        f"Building needs x86-64 Linux, and this is {platform.system()} on {platform.machine()}. "
        "check, lock, verify, diff, inspect, matrix and merge work here. To build, use an x86-64 "
        "Linux machine, WSL 2 on an x86-64 PC, or GitHub Actions."
    )


def prefix_of(environment: Environment, cache: Cache) -> Path:
    return cache.folder("environments") / environment.digest[:24]


@dataclass(frozen=True)
class Installer:
    environment: Environment
    store: SourceStore
    indexes: Sequence[str] = ()
    wheel: Path | None = None  # the user's own executorch

    @property
    def prefix(self) -> Path:
        return prefix_of(self.environment, self.store.cache)

    def installed(self) -> Path:
        """The shared prefix, installed now if it is not there."""
        with self.store.cache.exclusive(self.prefix.name, self.store.progress):
            if not self.prefix.is_dir():
                with self.store.cache.scratch() as scratch:
                    move_whole(self.install_into(scratch), self.prefix)
        return self.prefix

    def install_into(self, scratch: Path) -> Path:
        if problem := host_problem():
            raise UsageError(problem)
        if self.store.offline:
            raise SourceError(missing_offline([f"the environment {self.prefix.name}"]))
        prefix, step = scratch / "prefix", self.store.progress.step
        with step("install Python and glibc"):
            install_conda(self.environment.conda, prefix, HOME_IN_IMAGE, scratch)
        python = prefix / "bin" / f"python{self.environment.python}"
        library = prefix / "lib" / python.name
        own_programs = set((prefix / "bin").iterdir())
        with step(f"install {len(self.environment.wheels)} wheels (once; about 5 GB)"):
            self._install_wheels(python, scratch)
        _remove_traces(prefix, library / "site-packages", own_programs)
        with step("compile bytecode"):
            _compile(python, library, prefix)
        return prefix

    def _install_wheels(self, python: Path, scratch: Path) -> None:
        lines = []
        for wheel in self.environment.wheels:
            is_own = self.wheel and wheel.name == "executorch"
            pin = f" @ {self.wheel.as_uri()}" if self.wheel and is_own else f"=={wheel.version}"
            lines.append(wheel.name + pin + "".join(f" --hash=sha256:{it}" for it in wheel.sha256))
        listing = scratch / "requirements.txt"
        listing.write_text("\n".join(lines), encoding="utf-8")
        target: list[str | Path] = ["--python", python, "--python-platform", PLATFORM]
        exact = ["--require-hashes", "--no-deps", "--link-mode=hardlink", "--no-compile-bytecode"]
        command = ["install", "-r", listing, *target, *exact]
        run_uv(command, scratch, "install the locked wheels", self.indexes)
        for cache in ("uv", "conda"):
            remove_tree(scratch / cache)


def _remove_traces(prefix: Path, packages: Path, own_programs: set[Path]) -> None:
    """Remove what no build uses, and all that tells where or when it was installed."""
    for name in _UNUSED:
        if (prefix / name).is_symlink():
            (prefix / name).unlink()
        remove_tree(prefix / name)
    for script in set((prefix / "bin").iterdir()) - own_programs:
        with script.open("rb") as stream:
            names_the_prefix = os.fsencode(prefix.parent.name) in stream.read(4096)
        if names_the_prefix:
            script.unlink()
    for folder in list(prefix.rglob("__pycache__")):
        remove_tree(folder)
    notes = ("direct_url.json", "uv_cache.json", "uv_build.json")
    for record in packages.glob("*.dist-info/RECORD"):
        for note in notes:
            record.with_name(note).unlink(missing_ok=True)
        rows = record.read_text("utf-8").splitlines()
        kept = (row for row in rows if not row.startswith("../"))
        kept = (row for row in kept if not row.partition(",")[0].endswith(notes))
        record.write_text("".join(f"{row}\n" for row in sorted(kept)), "utf-8")
    (prefix / ".lock").unlink(missing_ok=True)


# Packages ship templates and samples that are not valid Python; importing those fails anyway.
_COMPILER = """
import py_compile, sys
prefix, home = sys.argv[1:]
for name in sys.stdin.read().splitlines():
    py_compile.compile(
        f"{prefix}/{name}", dfile=f"{home}/{name}", quiet=2,
        invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
"""


def _compile(python: Path, library: Path, prefix: Path) -> None:
    sources = sorted(path.relative_to(prefix).as_posix() for path in library.rglob("*.py"))
    log = prefix.with_name("compile.log")
    with ExitStack() as cleanup:
        compilers = []
        for shard in range(_COMPILE_SHARDS):
            listing = prefix.with_name(f"sources-{shard}.txt")
            listing.write_text("\n".join(sources[shard::_COMPILE_SHARDS]), "utf-8")
            compiler = subprocess.Popen(
                [python, "-B", "-S", "-X", "utf8", "-c", _COMPILER, prefix, HOME_IN_IMAGE],
                stdin=cleanup.enter_context(listing.open("rb")),
                stderr=cleanup.enter_context(log.open("ab")),
                env={"PYTHONHASHSEED": "0", "PYTHONSAFEPATH": "1", "PYTHONWARNINGS": "ignore"},
            )
            compilers.append(cleanup.enter_context(compiler))
            cleanup.callback(compiler.kill)
        if any(compiler.wait() for compiler in compilers):
            said = log.read_text("utf-8", "replace")
            raise BuildError(f"Could not compile the environment's bytecode:\n{said}")
