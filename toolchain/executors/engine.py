"""Reaching the Docker engine, and confining a container in the way that this engine allows."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import docker
import requests
from docker.errors import APIError, DockerException, NotFound
from docker.types import LogConfig, Mount

from toolchain.errors import BuildError

WORK_LABEL = "ptebuild.work"
_ABANDONED_SECONDS = 120


@contextmanager
def connected(timeout: int = 60) -> Iterator[docker.APIClient]:
    try:
        with closing(docker.from_env(timeout=timeout)) as client:
            yield client.api
    except (DockerException, requests.RequestException) as error:
        raise BuildError(
            f"Docker failed: {reason(error)}\n"
            "`ptebuild doctor` checks the engine; `--executor native` builds without it."
        ) from error


def reason(error: BaseException | None) -> str:
    said = error.explanation if isinstance(error, APIError) and error.explanation else error
    return f"{type(error).__name__}: {said}"


@dataclass(frozen=True, kw_only=True)
class Traits:
    version: str
    maps_root_to_caller: bool
    remaps_users: bool
    has_selinux: bool
    unpacks_as_it_reads: bool  # any other engine stores an archive first

    @staticmethod
    def of(engine: docker.APIClient) -> "Traits":
        version, info = engine.version(), engine.info()
        if not engine.base_url.startswith("http+docker://localhost"):
            raise DockerException("the engine is remote, so it cannot mount this host's files")
        if (version["Os"], version["Arch"]) != ("linux", "amd64"):
            raise DockerException(f"the engine runs {version['Os']}/{version['Arch']}")
        security = {it.partition(",")[0] for it in info.get("SecurityOptions") or []}
        is_docker = any(it["Name"] == "Engine" for it in version.get("Components") or [])
        is_desktop = info.get("OperatingSystem") == "Docker Desktop"
        # In WSL, Docker Desktop keeps the owners of files as they are.
        is_in_a_vm = is_desktop and "WSL" not in info.get("KernelVersion", "")
        return Traits(
            version=str(version["Version"]),
            maps_root_to_caller="name=rootless" in security or is_in_a_vm,
            remaps_users="name=userns" in security,
            has_selinux="name=selinux" in security,
            unpacks_as_it_reads=is_docker and "containerd" not in str(info.get("DriverStatus")),
        )


@contextmanager
def confinement(
    engine: docker.APIClient, traits: Traits, work: Path, readable: Iterable[Path], **limits: Any
) -> Iterator[dict[str, Any]]:
    """Options for `create_container`. No container that was made with them outlives the block."""
    # Host paths keep their names inside, so that links between them still resolve.
    mounts = [Mount(str(it), str(it), type="bind", read_only=True) for it in sorted(set(readable))]
    # Relabelling for SELinux would change the user's own files, so the labels are not applied.
    security = ["no-new-privileges", *(["label=disable"] if traits.has_selinux else [])]
    host_config = engine.create_host_config(
        network_mode="none",
        read_only=True,
        cap_drop=["ALL"],
        security_opt=security,
        userns_mode="host" if traits.remaps_users else None,
        group_add=[] if traits.maps_root_to_caller else list(map(str, os.getgroups())),
        mounts=[*mounts, Mount(str(work), str(work), type="bind")],
        tmpfs={"/tmp": "rw,exec,mode=1777"},
        log_config=LogConfig(type="none"),
        **limits,
    )
    _remove_abandoned(engine)
    try:
        yield {
            "user": "0:0" if traits.maps_root_to_caller else f"{os.getuid()}:{os.getgid()}",
            "use_config_proxy": False,
            "working_dir": str(work),
            "labels": {WORK_LABEL: str(work)},
            "host_config": host_config,
        }
    finally:
        # By label, in case an interrupt came before the engine's reply did.
        for left in engine.containers(all=True, filters={"label": f"{WORK_LABEL}={work}"}):
            _remove(engine, left["Id"])


def _remove(engine: docker.APIClient, container: str) -> None:
    with suppress(NotFound):
        try:
            engine.remove_container(container, force=True)
        except APIError as error:
            if error.status_code != HTTPStatus.CONFLICT:  # the engine is removing it already
                raise
            engine.wait(container, condition="removed")


def _remove_abandoned(engine: docker.APIClient) -> None:
    """A `kill -9` can leave a container that never started, or the probe's."""
    ours: dict[str, Any] = {"label": WORK_LABEL, "status": ["created", "exited"]}
    for left in engine.containers(all=True, filters=ours):
        if time.time() - left["Created"] > _ABANDONED_SECONDS:
            _remove(engine, left["Id"])
