"""Installing a layer into a folder whose bytes depend on the lock alone."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from toolchain.environment.bytecode import compile_bytecode
from toolchain.environment.conda import install_conda
from toolchain.environment.inventory import find_damage, take_inventory
from toolchain.environment.layers import Layer, Layers
from toolchain.errors import SourceError, UsageError
from toolchain.recipe.units import format_size
from toolchain.store.cache import discard, move_whole, remove_tree
from toolchain.store.sources import SourceStore, missing_offline
from toolchain.store.uv import PLATFORM, run_uv

HOME_IN_IMAGE = "/opt/ptebuild"
GLIBC = "x86_64-conda-linux-gnu/sysroot/lib64"
_UNUSED = ("conda-meta", f"{GLIBC}/locale", "share/terminfo", "lib/terminfo", "share/man")


def host_problem() -> str | None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        this = f"this is {platform.system()} on {platform.machine()}"
    elif " avx2" not in Path("/proc/cpuinfo").read_text():
        this = "this CPU or VM has no AVX2"
    else:
        return None
    return (
        f"Building needs x86-64 Linux with AVX2, and {this}. "
        "Add `--remote DESTINATION` to build on such a machine over SSH, or use ptebuild's GitHub "
        "action. check, lock, verify, diff, inspect, android, matrix and merge work here."
    )


@dataclass(frozen=True)
class Installer:
    layers: Layers
    store: SourceStore
    indexes: Sequence[str] = ()
    wheel: Path | None = None  # the user's own executorch

    @cached_property
    def prefix(self) -> Path:
        """The toolchain's folder in the cache, installed now if it is missing or damaged."""
        return self._kept(self.layers.toolchain)

    @cached_property
    def packages(self) -> Path | None:
        """The same for the recipe's packages."""
        return self._kept(self.layers.packages) if self.layers.packages else None

    def is_sound(self, layer: Layer) -> bool:
        folder = layer.folder(self.store.cache)
        if not folder.is_dir():
            return False
        if not (damage := find_damage(folder)):
            return True
        found = f"The environment {folder} is damaged: {damage}."
        if self.store.offline:
            raise SourceError(f"{found} Build once without --offline, which installs it again.")
        self.store.progress.note(f"{found} It is installed again.")
        discard(folder)
        return False

    def _kept(self, layer: Layer) -> Path:
        cache = self.store.cache
        with cache.exclusive(layer.name, self.store.progress):
            if not self.is_sound(layer):
                with cache.scratch() as scratch:
                    folder = self.install_into(layer, scratch)
                    take_inventory(folder)
                    move_whole(folder, layer.folder(cache))
        return layer.folder(cache)

    def install_into(self, layer: Layer, scratch: Path) -> Path:
        if problem := host_problem():
            raise UsageError(problem)
        if self.store.offline:
            raise SourceError(missing_offline([f"the environment {layer.name}"]))
        folder, step = scratch / "layer", self.store.progress.step
        if layer.kind == "packages":
            python, what = self._borrowed_python(scratch), "the recipe's packages (once)"
        else:
            python = self._new_python(folder, scratch)
            size = format_size(self.layers.toolchain_bytes)
            what = f"{len(layer.wheels)} wheels (once; about {size})"
        library, own_programs = folder / "lib" / python.name, set(folder.glob("bin/*"))
        with step(f"install {what}"):
            self._install_wheels(layer, python, folder, scratch)
        scripts = set(folder.glob("bin/*")) - own_programs
        _remove_traces(folder, library / "site-packages", scripts, python)
        if layer.stand_ins:
            layer.stand_ins.write_into(library / "site-packages")
        with step("compile bytecode"):
            compile_bytecode(python, library, folder, HOME_IN_IMAGE)
        return folder

    def _new_python(self, folder: Path, scratch: Path) -> Path:
        with self.store.progress.step("install Python and glibc"):
            install_conda(self.layers.locked.conda, folder, HOME_IN_IMAGE, scratch)
        return folder / "bin" / f"python{self.layers.locked.python}"

    def _borrowed_python(self, scratch: Path) -> Path:
        """Under Docker the toolchain is in the engine alone, where uv cannot run it."""
        if self.layers.toolchain.folder(self.store.cache).is_dir():
            return self.prefix / "bin" / f"python{self.layers.locked.python}"
        return self._new_python(scratch / "python", scratch)

    def _install_wheels(self, layer: Layer, python: Path, folder: Path, scratch: Path) -> None:
        lines = []
        for wheel in layer.wheels:
            is_own = self.wheel and wheel.name == "executorch"
            pin = f" @ {self.wheel.as_uri()}" if self.wheel and is_own else f"=={wheel.version}"
            lines.append(wheel.name + pin + "".join(f" --hash=sha256:{it}" for it in wheel.sha256))
        listing = scratch / "requirements.txt"
        listing.write_text("\n".join(lines), encoding="utf-8")
        target: list[str | Path] = ["--python", python, "--python-platform", PLATFORM]
        exact = ["--require-hashes", "--no-deps", "--link-mode=hardlink", "--no-compile-bytecode"]
        command = ["install", "-r", listing, *target, "--prefix", folder, *exact]
        run_uv(command, scratch, "install the locked wheels", self.indexes)
        for cache in ("uv", "conda"):
            remove_tree(scratch / cache)


def _remove_traces(prefix: Path, packages: Path, programs: set[Path], python: Path) -> None:
    """Remove what no build uses, and all that tells where or when it was installed."""
    for name in _UNUSED:
        if (prefix / name).is_symlink():
            (prefix / name).unlink()
        remove_tree(prefix / name)
    for script in programs:
        with script.open("rb") as stream:
            names_the_prefix = os.fsencode(python.name) in stream.read(4096).split(b"\0")[0]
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
