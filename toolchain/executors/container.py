"""The worker in a Docker container: no network, no capabilities, a read-only root."""

import json
import socket
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker.errors import DockerException
from docker.types import Ulimit
from docker.utils.socket import STDOUT, frames_iter

from toolchain.environment.image import layer_of_a_prefix
from toolchain.environment.layers import Layers
from toolchain.environment.prefix import HOME_IN_IMAGE, Installer
from toolchain.executors.base import (
    PACKAGE,
    WORKER_ARGUMENTS,
    Channel,
    Launch,
    furnish,
    is_on_disk,
    worker_variables,
)
from toolchain.executors.engine import Traits, confinement, connected
from toolchain.executors.images import LOAD_TIMEOUT, add_image, find_image
from toolchain.executors.probe import probe
from toolchain.protocol import LOG_FILE
from toolchain.recipe.units import format_size
from toolchain.store.cache import Cache


@dataclass
class _Attachment:
    socket: socket.socket
    log: Path

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def receive(self) -> Iterator[bytes]:
        for stream, data in frames_iter(self.socket, tty=False):
            if stream == STDOUT:
                yield data
            else:
                with self.log.open("ab") as log:
                    log.write(data)

    def hang_up(self) -> None:
        with suppress(OSError):  # the engine has closed it already
            self.socket.shutdown(socket.SHUT_WR)


class DockerExecutor:
    name = "docker"
    not_isolated: tuple[str, ...] = ()

    def __init__(self) -> None:
        """Raises BuildError unless a local x86-64 engine answers."""
        with connected(timeout=10) as engine:
            self._traits = Traits.of(engine)
        self._facts = {"engine": self._traits.version}

    def facts(self) -> dict[str, str]:
        return self._facts

    def free_bytes(self, cache: Cache, sources: Collection[Path] = ()) -> int | None:
        """On the engine's disk. Raises BuildError unless a container can use these folders."""
        with connected() as engine:
            return probe(engine, self._traits, cache, [PACKAGE, *sources])

    def room_for(self, toolchain_bytes: int) -> int:
        return toolchain_bytes * (1 if self._traits.unpacks_as_it_reads else 2)

    def try_out(self, layers: Layers, cache: Cache, sources: Collection[Path]) -> None:
        free, needed = self.free_bytes(cache, sources), self.room_for(layers.toolchain_bytes)
        with connected() as engine:
            is_short = free is not None and free < needed
            if is_short and not find_image(engine, layers.toolchain.digest):
                raise DockerException(
                    f"the engine's disk has {format_size(free or 0)} free, and the image needs "
                    f"{format_size(needed)}"
                )

    def is_ready(self, layers: Layers, cache: Cache) -> bool:
        with connected() as engine:
            has_image = find_image(engine, layers.toolchain.digest)
        has_toolchain = bool(has_image) or is_on_disk(layers.toolchain, cache)
        return has_toolchain and is_on_disk(layers.packages, cache)

    def prepare(self, installer: Installer) -> None:
        self.image(installer)
        _ = installer.packages

    def image(self, installer: Installer) -> str:
        """The id of the toolchain's image, assembled now if the engine lacks it."""
        store, toolchain = installer.store, installer.layers.toolchain
        with store.cache.exclusive(toolchain.name, store.progress):
            with connected() as engine:
                if found := find_image(engine, toolchain.digest):
                    return found
            with store.cache.scratch() as scratch:
                prefix = toolchain.folder(store.cache)
                if not (is_kept := installer.is_sound(toolchain)):
                    prefix = installer.install_into(toolchain, scratch)
                with (
                    store.progress.step("assemble the image (once)", "bytes") as update,
                    connected(LOAD_TIMEOUT) as engine,
                ):
                    layer = layer_of_a_prefix(prefix, update, consume=not is_kept)
                    return add_image(engine, self._traits, toolchain.digest, layer)

    @contextmanager
    def start(self, installer: Installer, launch: Launch) -> Iterator[Channel]:
        image = self._facts["image"] = self.image(installer)
        prefix, limits = Path(HOME_IN_IMAGE), launch.settings["limits"]
        furnish(launch.work, prefix, installer.packages)
        python = f"{prefix}/bin/python{installer.layers.locked.python}"
        with (
            connected() as engine,
            confinement(
                engine,
                self._traits,
                launch.work,
                filter(None, [PACKAGE, installer.packages, *launch.readable]),
                ulimits=[
                    Ulimit(name="nofile", soft=limits["open_files"], hard=limits["open_files"])
                ],
                mem_limit=limits["memory"],
                memswap_limit=limits["memory"],
                auto_remove=True,
            ) as options,
        ):
            # Without `detach`, the engine closes the worker's input when this process dies.
            container = engine.create_container(
                image,
                [python, *WORKER_ARGUMENTS, json.dumps(launch.settings)],
                stdin_open=True,
                environment=worker_variables(prefix, launch.work),
                **options,
            )
            streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
            stream: Any = engine.attach_socket(container, streams)
            with closing(stream._response):
                stream._sock.settimeout(None)
                engine.start(container)
                yield _Attachment(stream._sock, launch.work / LOG_FILE)
