"""A newcomer's first build in Docker, and a second recipe, beside an earlier checkout.

    .venv/bin/python -m benchmarks.first_build OTHER_CHECKOUT

Each side gets an empty cache and an empty engine of its own, so this needs root and dockerd. Disk
is what `df` gains, read five times a second. Run nothing else meanwhile.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from tests.engines import own_engine

WITH_TIMM = "extends: resnet18\nname: with-timm\ntoolchain: {packages: [timm]}\n"


@dataclass
class Build:
    until_first_stage: float
    peak_bytes: int
    kept_bytes: int
    hashes: list[str]


def build(folder: Path, variables: dict[str, str], recipe: str, name: str) -> Build:
    os.sync()
    used, has_ended = [shutil.disk_usage(folder).used], threading.Event()

    def watch() -> None:
        while not has_ended.wait(0.2):
            used.append(shutil.disk_usage(folder).used)

    threading.Thread(target=watch, daemon=True).start()
    command = [sys.executable, "-m", "toolchain.cli", "build", recipe, "--executor", "docker"]
    started, first_stage = time.perf_counter(), None
    with subprocess.Popen(
        command, cwd=folder, env=variables, stderr=subprocess.PIPE, text=True
    ) as process:
        for line in process.stderr:
            if first_stage is None and line.startswith("draw"):
                first_stage = time.perf_counter() - started
            if first_stage is None and "done after" in line:
                print(f"    {line}", end="", flush=True)
    has_ended.set()
    if process.returncode or first_stage is None:
        sys.exit(f"{recipe} failed: {line}")
    artifacts = json.loads((folder / "dist" / name / "manifest.json").read_text())["artifacts"]
    kept = shutil.disk_usage(folder).used - used[0]
    return Build(first_stage, max(used) - used[0], kept, [it["sha256"] for it in artifacts])


def measure(checkout: Path) -> tuple[dict[str, float], list[str]]:
    with own_engine() as engine, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        own = {"PTEBUILD_CACHE_DIR": f"{name}/cache", "PYTHONPATH": str(checkout)}
        variables = os.environ | engine.variables | own
        first = build(folder, variables, "resnet18", "resnet18")
        with engine.client() as client:
            environment = max(image["Size"] for image in client.api.images())
        (folder / "with-timm.yaml").write_text(WITH_TIMM)
        second = build(folder, variables, "with-timm.yaml", "with-timm")
    return {
        "Environment, GB": environment / 1e9,
        "Quickstart's peak disk, GB": first.peak_bytes / 1e9,
        "Time until its first stage starts, s": first.until_first_stage,
        "A second recipe that adds timm, GB more": second.kept_bytes / 1e9,
        "Time until its first stage starts, as a share": (
            second.until_first_stage / first.until_first_stage
        ),
    }, first.hashes + second.hashes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    other = parser.parse_args().other.resolve()
    this, hashes = measure(Path(__file__).resolve().parents[1])
    earlier, earlier_hashes = measure(other)
    print(f"{'':48}{'earlier':>9}{'this':>9}{'ratio':>9}")
    for row, value in this.items():
        print(f"{row:48}{earlier[row]:9.2f}{value:9.2f}{value / earlier[row]:9.2f}")
    print("The files are the same." if hashes == earlier_hashes else "THE FILES DIFFER.")
