"""Taking a bundle to a device over adb, and bringing its results back."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from toolchain.devices.adb import Device
from toolchain.devices.bundle import KEPT, ON_THE_DEVICE, RESULTS, RUN, SCRIPT, SCRIPTS_ID
from toolchain.progress import Progress
from toolchain.store.hashing import sha256_of

# The script outlives a lost connection. Its id may be another process's by now.
_END_THE_RUN = (
    f"id=$(cat {ON_THE_DEVICE}/{SCRIPTS_ID} 2> /dev/null) && grep -qs {SCRIPT} /proc/$id/cmdline "
    f"&& kill $id; rm -rf {ON_THE_DEVICE}/{RUN}"
)


def visit(
    device: Device,
    files: Mapping[str, Path],
    results: Path,
    progress: Progress,
    *,
    seconds: float,
    leaves_nothing: bool,
) -> None:
    """The samples never stay on the device. The tools and the models may, for the next visit."""
    try:
        _push_what_is_missing(device, files, progress)
        with progress.step(f"run on {device.serial}"):
            device.shell(f"sh {ON_THE_DEVICE}/{SCRIPT}", seconds)
        device.pull(f"{ON_THE_DEVICE}/{RESULTS}", results, seconds)
    finally:
        if device.is_ready():
            device.shell(
                f"{_END_THE_RUN}; rm -rf {ON_THE_DEVICE}" if leaves_nothing else _END_THE_RUN
            )


def _push_what_is_missing(device: Device, files: Mapping[str, Path], progress: Progress) -> None:
    """By content, since a file of the same name, size and time can be another."""
    kept = " ".join(KEPT)
    listing = device.shell(
        f"{_END_THE_RUN}; mkdir -p {ON_THE_DEVICE}; cd {ON_THE_DEVICE}; mkdir -p {RUN} {kept}; "
        f"find {kept} -type f -exec sha256sum {{}} +"
    )
    rows = (line.split("  ", 1) for line in listing.splitlines() if "  " in line)
    there = {place: sha256 for sha256, place in rows}
    if stale := [f"{ON_THE_DEVICE}/{place}" for place in there if place not in files]:
        device.shell(shlex.join(["rm", "-f", *stale]))
    for place, file in files.items():
        if place not in there or there[place] != sha256_of(file):
            with progress.step(f"push {place}"):
                device.push(file, f"{ON_THE_DEVICE}/{place}")
