"""`ptebuild doctor`: can this machine build, and if not, what to do."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from toolchain.environment.inventory import distrust, find_damage
from toolchain.environment.layers import BYTES_WITHOUT_CUDA
from toolchain.environment.prefix import host_problem
from toolchain.errors import BuildError
from toolchain.recipe.units import format_size
from toolchain.store.cache import Cache

BUILD_BYTES = 10**9


@dataclass(frozen=True)
class Finding:
    subject: str
    state: Literal["ok", "warning", "problem"]
    detail: str


def examine(cache: Cache) -> list[Finding]:
    folder = _cache(cache)
    if problem := host_problem():
        return [Finding("architecture", "problem", problem), folder]
    usable = cache if folder.state == "ok" else None
    architecture = Finding("architecture", "ok", "x86-64 Linux with AVX2")
    return [architecture, *_engine(usable), folder, _disk(cache), *_environments(cache)]


def _engine(cache: Cache | None) -> list[Finding]:
    from toolchain.executors.container import DockerExecutor
    from toolchain.executors.engine import reason

    executor = None
    try:
        executor = DockerExecutor()
        free = executor.free_bytes(cache) if cache else None
    except BuildError as error:
        remedy = "Start a local Docker engine, or correct DOCKER_HOST"
        if executor:
            remedy = "Use an engine that can mount the cache and ptebuild's own folder"
        elif "PermissionError" in str(error):
            remedy = "Add this user to the `docker` group"
        detail = f"{reason(error.__cause__)}. {remedy}; until then, builds use the native executor."
        return [Finding("engine", "warning", detail)]
    found = [Finding("engine", "ok", f"Docker {executor.facts()['engine']}")]
    if free is None:
        return found
    if free >= (needed := executor.room_for(BYTES_WITHOUT_CUDA)):
        return [*found, Finding("engine's disk", "ok", f"{format_size(free)} free")]
    detail = (
        f"{format_size(free)} free; a new image takes {format_size(needed)}, or the build uses the "
        "native executor. `ptebuild cache --clear images` removes ptebuild's images."
    )
    return [*found, Finding("engine's disk", "warning", detail)]


def _cache(cache: Cache) -> Finding:
    try:
        with cache.scratch() as scratch:
            (scratch / "link").symlink_to(scratch)
    except OSError as error:
        detail = f"{error}. Set PTEBUILD_CACHE_DIR to a writable folder on a disk that has links."
        return Finding("cache", "problem", detail)
    return Finding("cache", "ok", str(cache.root))


def _disk(cache: Cache) -> Finding:
    free = shutil.disk_usage(next(filter(Path.exists, (cache.root, *cache.root.parents)))).free
    detail = f"{format_size(free)} free"
    if free >= BYTES_WITHOUT_CUDA + BUILD_BYTES:
        return Finding("disk", "ok", detail)
    detail += (
        f"; a new environment takes {format_size(BYTES_WITHOUT_CUDA)}. "
        "Run `ptebuild cache --clear all`, or move PTEBUILD_CACHE_DIR."
    )
    return Finding("disk", "warning" if free >= BUILD_BYTES else "problem", detail)


def _environments(cache: Cache) -> list[Finding]:
    found = []
    for kind in ("toolchain", "packages"):
        for layer in sorted(cache.root.glob(f"environments/{kind}-*")):
            distrust(layer)
            if damage := find_damage(layer):
                detail = f"{layer.name} is damaged: {damage}. The next build installs it again."
                found.append(Finding("environment", "warning", detail))
            else:
                found.append(Finding("environment", "ok", layer.name))
    return found
