"""The report and the log for the person who builds. They lie in the cache, and hide nothing."""

from pathlib import Path

from toolchain.output.manifest import Manifest
from toolchain.output.report import REPORT_FILE, render_report
from toolchain.protocol import LOG_FILE, digest
from toolchain.store.cache import Cache, write_whole


def private_folder(cache: Cache, out: Path, name: str) -> Path:
    """Two projects may each have a recipe of this name."""
    return cache.folder("reports") / f"{name}-{digest(str(out.resolve()))[:8]}.ptebuild"


def keep_private_files(folder: Path, made_elsewhere: Path) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    for file in filter(Path.exists, (made_elsewhere / REPORT_FILE, made_elsewhere / LOG_FILE)):
        write_whole(folder / file.name, file.read_bytes().decode())


def keep_private_report(cache: Cache, out: Path, whole: Manifest, log: bytes | None) -> Path:
    """Returns the folder. Without a `log`, that of the last build stays."""
    folder = private_folder(cache, out, whole.name)
    folder.mkdir(mode=0o700, exist_ok=True)
    write_whole(folder / REPORT_FILE, render_report(whole))
    if log is not None:
        write_whole(folder / LOG_FILE, log.decode(errors="replace"))
    return folder
