"""The worker in a Docker container: no network, no capabilities, a read-only root."""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import docker
import requests
from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from docker.types import LogConfig, Mount, Ulimit
from docker.utils.socket import STDOUT, frames_iter

from toolchain.environment.image import ENVIRONMENT_LABEL, image_archive, image_tag
from toolchain.environment.prefix import HOME_IN_IMAGE, Installer, prefix_of
from toolchain.errors import BuildError
from toolchain.executors.base import (
    PACKAGE,
    WORKER_ARGUMENTS,
    Channel,
    Launch,
    furnish,
    worker_variables,
)
from toolchain.protocol import LOG_FILE
from toolchain.recipe.lock import Environment
from toolchain.sources.cache import Cache

WORK_LABEL = "ptebuild.work"
_LOAD_TIMEOUT = 3600
_NEVER_STARTED_SECONDS = 120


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


@contextmanager
def _engine(timeout: int = 60) -> Iterator[docker.APIClient]:
    try:
        with closing(docker.from_env(timeout=timeout)) as client:
            yield client.api
    except (DockerException, requests.RequestException) as error:
        raise BuildError(
            f"Docker failed: {type(error).__name__}: {error}\n"
            "`ptebuild doctor` checks the engine; `--executor native` builds without it."
        ) from error


class DockerExecutor:
    name = "docker"
    not_isolated: tuple[str, ...] = ()

    def __init__(self) -> None:
        """Raises BuildError unless an engine that can run the worker answers."""
        with _engine(timeout=10) as engine:
            version = engine.version()
            if not engine.base_url.startswith("http+docker://localhost"):
                raise DockerException("the engine is remote, so it cannot mount this host's files")
            if (version["Os"], version["Arch"]) != ("linux", "amd64"):
                raise DockerException(f"the engine runs {version['Os']}/{version['Arch']}")
        self._facts = {"engine": str(version["Version"])}

    def facts(self) -> dict[str, str]:
        return self._facts

    def is_ready(self, environment: Environment, cache: Cache) -> bool:
        return prefix_of(environment, cache).is_dir() or bool(self._find_image(environment.digest))

    def _find_image(self, digest: str) -> str | None:
        with _engine() as engine, suppress(ImageNotFound):
            image = engine.inspect_image(image_tag(digest))
            if (image["Config"].get("Labels") or {}).get(ENVIRONMENT_LABEL) == digest:
                return str(image["Id"])
        return None

    def prepare(self, installer: Installer) -> None:
        self.image(installer)

    def image(self, installer: Installer) -> str:
        """The id of the environment's image, assembled now if the engine lacks it."""
        store, digest = installer.store, installer.environment.digest
        with store.cache.exclusive(installer.prefix.name, store.progress):
            if found := self._find_image(digest):
                return found
            with store.cache.scratch() as scratch:
                is_kept = installer.prefix.is_dir()
                prefix = installer.prefix if is_kept else installer.install_into(scratch)
                with (
                    store.progress.step("assemble the image (once)", "bytes") as update,
                    _engine(_LOAD_TIMEOUT) as engine,
                ):
                    archive = image_archive(prefix, digest, update, consume=not is_kept)
                    for reply in engine.load_image(archive):
                        if "error" in reply:
                            raise DockerException(reply["error"])
                    return str(engine.inspect_image(image_tag(digest))["Id"])

    @contextmanager
    def start(self, installer: Installer, launch: Launch) -> Iterator[Channel]:
        image = self._facts["image"] = self.image(installer)
        prefix = Path(HOME_IN_IMAGE)
        furnish(launch.work, prefix)
        python = f"{prefix}/bin/python{installer.environment.python}"
        variables = worker_variables(prefix, launch.work)
        with _engine() as engine:
            _remove_abandoned(engine)
            # Rootless engines map the container's root to the caller.
            is_rootless = "name=rootless" in (engine.info().get("SecurityOptions") or [])
            try:
                # Without `detach`, the engine closes the worker's input when this process dies.
                container = engine.create_container(
                    image,
                    [python, *WORKER_ARGUMENTS, json.dumps(launch.settings)],
                    user="0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}",
                    stdin_open=True,
                    environment=variables,
                    use_config_proxy=False,
                    working_dir=str(launch.work),
                    labels={WORK_LABEL: str(launch.work)},
                    host_config=_host_config(engine, launch),
                )
                streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
                stream: Any = engine.attach_socket(container, streams)
                with closing(stream._response):
                    stream._sock.settimeout(None)
                    engine.start(container)
                    yield _Attachment(stream._sock, launch.work / LOG_FILE)
            finally:
                # By label, in case an interrupt came before the engine's reply did.
                label = {"label": f"{WORK_LABEL}={launch.work}"}
                for left in engine.containers(all=True, filters=label):
                    _remove(engine, left["Id"])


def remove_images() -> None:
    with _engine(_LOAD_TIMEOUT) as engine:
        for image in engine.images(quiet=True, filters={"label": ENVIRONMENT_LABEL}):
            engine.remove_image(image)


def _host_config(engine: docker.APIClient, launch: Launch) -> Any:
    # Host paths keep their names inside, so that links between them still resolve.
    readable = sorted({PACKAGE, *launch.readable})
    mounts = [Mount(str(path), str(path), type="bind", read_only=True) for path in readable]
    limits = launch.settings["limits"]
    open_files, memory = limits["open_files"], limits["memory"]
    return engine.create_host_config(
        network_mode="none",
        read_only=True,
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        group_add=[str(group) for group in os.getgroups()],
        ulimits=[Ulimit(name="nofile", soft=open_files, hard=open_files)],
        mem_limit=memory,
        memswap_limit=memory,
        mounts=[*mounts, Mount(str(launch.work), str(launch.work), type="bind")],
        tmpfs={"/tmp": "rw,exec,mode=1777"},
        log_config=LogConfig(type="none"),
        auto_remove=True,
    )


def _remove(engine: docker.APIClient, container: str) -> None:
    with suppress(NotFound):
        try:
            engine.remove_container(container, force=True)
        except APIError as error:
            if error.status_code != HTTPStatus.CONFLICT:  # the engine is removing it already
                raise
            engine.wait(container, condition="removed")


def _remove_abandoned(engine: docker.APIClient) -> None:
    """A `kill -9` between creating and starting leaves a container that never removes itself."""
    for left in engine.containers(all=True, filters={"label": WORK_LABEL, "status": "created"}):
        if time.time() - left["Created"] > _NEVER_STARTED_SECONDS:
            _remove(engine, left["Id"])
