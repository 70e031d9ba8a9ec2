"""The worker as a plain process on the locked prefix."""

import json
import os
import signal
import subprocess
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from toolchain.environment.layers import Layers
from toolchain.environment.prefix import GLIBC, Installer
from toolchain.executors.base import (
    WORKER_ARGUMENTS,
    Channel,
    Launch,
    furnish,
    is_on_disk,
    worker_variables,
)
from toolchain.protocol import LOG_FILE
from toolchain.store.cache import Cache


def locked_python(prefix: Path, version: str, library_path: str) -> list[str]:
    """The prefix's Python on the prefix's glibc: libm's rounding differs between releases."""
    loader = f"{prefix}/{GLIBC}/ld-linux-x86-64.so.2"
    libraries = f"{prefix}/{GLIBC}:{library_path}"
    return [loader, "--inhibit-cache", "--library-path", libraries, f"{prefix}/bin/python{version}"]


@dataclass
class _Pipes:
    stdin: IO[bytes]
    stdout: IO[bytes]

    def send(self, data: bytes) -> None:
        self.stdin.write(data)
        self.stdin.flush()

    def receive(self) -> Iterator[bytes]:
        with self.stdout:
            yield from self.stdout

    def hang_up(self) -> None:
        with suppress(BrokenPipeError):
            self.stdin.close()


class NativeExecutor:
    name = "native"
    not_isolated: tuple[str, ...] = (
        "the network, except Python's sockets",
        "the host's files, which stay readable and writable",
        "the user's privileges",
    )

    def __init__(self, emulator: Sequence[str] = ()) -> None:
        self._emulator = list(emulator)

    def try_out(self, layers: Layers, cache: Cache, sources: Collection[Path]) -> None:
        pass

    def is_ready(self, layers: Layers, cache: Cache) -> bool:
        return is_on_disk(layers.toolchain, cache) and is_on_disk(layers.packages, cache)

    def prepare(self, installer: Installer) -> None:
        _ = installer.prefix, installer.packages

    def facts(self) -> dict[str, str]:
        return {}

    @contextmanager
    def start(self, installer: Installer, launch: Launch) -> Iterator[Channel]:
        prefix = installer.prefix
        furnish(launch.work, prefix, installer.packages)
        variables = worker_variables(prefix, launch.work)
        python = locked_python(prefix, installer.layers.locked.python, variables["LD_LIBRARY_PATH"])
        with (launch.work / LOG_FILE).open("ab") as log:
            process = subprocess.Popen(
                [*self._emulator, *python, *WORKER_ARGUMENTS, json.dumps(launch.settings)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=launch.work,
                env=variables,
                start_new_session=True,
            )
        assert process.stdin and process.stdout
        try:
            yield _Pipes(process.stdin, process.stdout)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
