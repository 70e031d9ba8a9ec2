"""`ptebuild doctor`: can this machine build, and if not, what to do."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from toolchain.environment.prefix import host_problem
from toolchain.errors import BuildError
from toolchain.recipe.units import format_size
from toolchain.sources.cache import Cache

ENVIRONMENT_BYTES = 6 * 10**9
BUILD_BYTES = 10**9


@dataclass(frozen=True)
class Finding:
    subject: str
    state: Literal["ok", "warning", "problem"]
    detail: str


def examine(cache: Cache) -> list[Finding]:
    return [_architecture(), _engine(), _cache(cache), _disk(cache)]


def _architecture() -> Finding:
    if problem := host_problem():
        return Finding("architecture", "problem", problem)
    if " avx2" not in Path("/proc/cpuinfo").read_text():
        detail = "The pinned float kernels need AVX2. Use a newer CPU, or expose it to this VM."
        return Finding("architecture", "problem", detail)
    return Finding("architecture", "ok", "x86-64 Linux with AVX2")


def _engine() -> Finding:
    from toolchain.executors.container import DockerExecutor

    try:
        return Finding("engine", "ok", f"Docker {DockerExecutor().facts()['engine']}")
    except BuildError as error:
        remedy = (
            "Add this user to the `docker` group"
            if "PermissionError" in str(error)
            else "Start a local Docker engine, or correct DOCKER_HOST"
        )
        detail = f"{error.__cause__}. {remedy}; until then, builds use the native executor."
        return Finding("engine", "warning", detail)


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
    if free >= 2 * ENVIRONMENT_BYTES:
        return Finding("disk", "ok", detail)
    detail += (
        f"; a new environment takes {format_size(ENVIRONMENT_BYTES)}, and twice that while its "
        "image loads. Run `ptebuild cache --clear all`, or move PTEBUILD_CACHE_DIR."
    )
    return Finding("disk", "warning" if free >= BUILD_BYTES else "problem", detail)
