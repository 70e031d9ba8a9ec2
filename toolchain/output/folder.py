"""Writing an output folder, and putting it in the old one's place whole."""

import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from toolchain.errors import UsageError
from toolchain.output.interface import INTERFACE_FILE, interface_of
from toolchain.output.manifest import MANIFEST_FILE, Manifest
from toolchain.output.provenance import BOUND_MANIFEST, PROVENANCE_FILE, manifest_digest, statement
from toolchain.output.report import REPORT_FILE, render_report
from toolchain.output.sbom import SBOM_FILE, bill
from toolchain.recipe.lock import Lock, read_lock
from toolchain.store.cache import remove_tree
from toolchain.store.hashing import sha256_of

SUMS_FILE = "SHA256SUMS"


def output_folders(out: Path, name: str) -> tuple[Path, Path]:
    """Where a build goes when it passes, and when it fails."""
    return out / name, out / f"{name}.failed"


class Published(NamedTuple):
    folder: Path
    dropped: list[str]  # .pte files that only the replaced output had


def require_replaceable(out: Path, name: str) -> None:
    if out.is_dir():
        with _turn(out, name):
            _require_ours(out, name)
    elif out.exists():
        raise UsageError(f"{out} is a file; choose a folder for --out.")


@contextmanager
def _turn(out: Path, name: str) -> Iterator[None]:
    """Builds with different caches may share `out`, so the lock lies there. It leaves no file."""
    if sys.platform == "win32":  # it has no flock
        yield
        return
    import fcntl

    file = out / f".{name}.lock"
    while True:
        with file.open("a") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            if os.fstat(held.fileno()).st_nlink:  # else its last holder has just removed it
                try:
                    yield
                finally:
                    file.unlink()
                return


def _require_ours(out: Path, name: str) -> None:
    for folder in output_folders(out, name):
        is_ours = (folder / SUMS_FILE).is_file() and (folder / "recipe").is_dir()
        is_empty = folder.is_dir() and not any(folder.iterdir())
        if folder.is_symlink() or (folder.exists() and not is_ours and not is_empty):
            raise UsageError(
                f"{folder} is not an earlier output, and a build would replace it. Move it, or "
                "choose another --out."
            )


def publish(out: Path, manifest: Manifest, files: Mapping[str, Path | bytes]) -> Published:
    return _publish(out, manifest, lambda draft: _write(draft, manifest, files))


def publish_copy(out: Path, manifest: Manifest, output: Path) -> Published:
    return _publish(out, manifest, lambda draft: shutil.copytree(output, draft))


def _publish(out: Path, manifest: Manifest, write: Callable[[Path], object]) -> Published:
    require_replaceable(out, manifest.name)
    out.mkdir(parents=True, exist_ok=True)
    with _turn(out, manifest.name):
        earlier = {file.name for file in (out / manifest.name).glob("*.pte")}
        folder = _replace(out, manifest, write)
        dropped = sorted(it for it in earlier if manifest.passed and not (folder / it).exists())
    return Published(folder, dropped)


def _replace(out: Path, manifest: Manifest, write: Callable[[Path], object]) -> Path:
    passed, failed = output_folders(out, manifest.name)
    folder = passed if manifest.passed else failed
    draft, old = (out / f".{folder.name}.{suffix}" for suffix in ("new", "old"))
    if old.exists() and not folder.exists():  # a build was killed between the two renames
        old.rename(folder)
    try:
        for leftover in (draft, old):
            remove_tree(leftover)
        write(draft)
        if folder.exists():
            folder.rename(old)
        draft.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        remove_tree(draft)
        remove_tree(old)
    if manifest.passed:
        remove_tree(failed)
    return folder


def _write(folder: Path, manifest: Manifest, files: Mapping[str, Path | bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, folder / name)
        else:
            (folder / name).write_bytes(content)
    derived = derived_files(manifest, read_lock(folder / manifest.lock_file, Lock))
    for name, text in (derived | {MANIFEST_FILE: manifest.text()}).items():
        (folder / name).write_bytes(text.encode())
    names = sorted([*files, *derived, MANIFEST_FILE])
    known = {it.file: it.sha256 for it in manifest.artifacts}  # each was checked as it was read
    sums = "".join(f"{known.get(name) or sha256_of(folder / name)}  {name}\n" for name in names)
    (folder / SUMS_FILE).write_bytes(sums.encode())


def derived_files(manifest: Manifest, lock: Lock) -> dict[str, str]:
    """None of them reads `manifest.run`, so they are the same in every build of a recipe."""
    files = {REPORT_FILE: render_report(manifest)}
    if not manifest.passed:
        return files
    bound = manifest_digest(manifest.model_dump(exclude={"run"}))
    files[INTERFACE_FILE] = json.dumps(interface_of(manifest), indent=2) + "\n"
    files[SBOM_FILE] = json.dumps(bill(manifest, lock, bound), indent=2) + "\n"
    hashes = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items()}
    provenance = statement(manifest, lock, hashes | {BOUND_MANIFEST: bound})
    return files | {PROVENANCE_FILE: json.dumps(provenance, indent=2) + "\n"}
