"""Picking the executor, and how many cores it may use."""

import math
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Literal

from toolchain.environment.layers import Layers
from toolchain.environment.prefix import host_problem
from toolchain.errors import BuildError, UsageError
from toolchain.executors.base import Executor
from toolchain.executors.native import NativeExecutor
from toolchain.progress import Progress
from toolchain.store.cache import Cache

ExecutorName = Literal["auto", "docker", "native"]


def choose_executor(name: ExecutorName | Executor, progress: Progress) -> Executor:
    if problem := host_problem():
        raise UsageError(problem)
    if not isinstance(name, str):
        return name
    if name == "native":
        return NativeExecutor()
    if name not in ("auto", "docker"):
        raise UsageError(f"There is no executor {name!r}; use auto, docker or native.")
    from toolchain.executors.container import DockerExecutor

    try:
        return DockerExecutor()
    except BuildError:
        if name == "docker":
            raise
    return _native_instead("No usable Docker engine answers (`ptebuild doctor` says why)", progress)


def tried_out(
    executor: Executor,
    name: ExecutorName | Executor,
    layers: Layers,
    cache: Cache,
    sources: Collection[Path],
    progress: Progress,
) -> Executor:
    """The executor that `name` chose or, under `auto`, the native one if that cannot work."""
    try:
        executor.try_out(layers, cache, sources)
    except BuildError as error:
        if name != "auto":
            raise
        return _native_instead(str(error).partition("\n")[0].rstrip("."), progress)
    return executor


def _native_instead(why: str, progress: Progress) -> Executor:
    progress.note(
        f"{why}, so this build uses the native executor: the same bytes, with less isolation."
    )
    return NativeExecutor()


def available_cores(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, within its container's CPU quota."""
    cores = len(os.sched_getaffinity(0))
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(FileNotFoundError):
            quota, period = " ".join((cgroups / name).read_text() for name in names).split()
            if quota.isdigit():
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores
