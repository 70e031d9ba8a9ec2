"""Docker engines of the tests' own, each in a mount and a network namespace of its own."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import docker
import pytest

NOBODY = 65534


@dataclass
class Engine:
    folder: Path

    @property
    def variables(self):
        return {"DOCKER_HOST": f"unix://{self.folder}/docker.sock"}

    def client(self):
        return closing(docker.DockerClient(self.variables["DOCKER_HOST"]))


def _host_driver():
    """The one that is known to work on this machine's disks."""
    with closing(docker.from_env()) as client:
        driver = client.info()["Driver"]
    return "overlay2" if driver == "overlayfs" else driver


@contextmanager
def own_engine(*, settings=None, mounts=(), rootless=False, disk=None):
    """`mounts` are the arguments of `mount` commands that only this engine sees."""
    needed = ["dockerd", "unshare", *(["rootlesskit", "newuidmap"] if rootless else [])]
    if os.getuid() or not all(map(shutil.which, needed)):
        pytest.skip(f"starting an engine needs root, and {', '.join(needed)}")
    # A short name, since the sockets' paths may have 107 bytes.
    with tempfile.TemporaryDirectory(prefix="engine-") as name:
        folder = Path(name)
        for part in ("data", "run"):
            (folder / part).mkdir()
        folder.chmod(0o755)
        values = {
            "data-root": f"{folder}/data",
            "exec-root": f"{folder}/run/exec",
            "pidfile": f"{folder}/run/pid",
            "hosts": [Engine(folder).variables["DOCKER_HOST"]],
            "bridge": "none",
            "iptables": False,
            "storage-driver": "vfs" if rootless else _host_driver(),  # vfs needs no privilege
        }
        (folder / "daemon.json").write_text(json.dumps(values | (settings or {})))
        (folder / "subids").write_text("nobody:200000:65536\nnogroup:200000:65536\n")
        own = [f"--bind {folder}/subids /etc/sub{it}" for it in ("uid", "gid")]
        own += [f"-t tmpfs tmpfs {it}" for it in ("/run", "/etc/docker") if Path(it).is_dir()]
        own += [f"-t tmpfs -o size={disk} tmpfs {folder}/data"] if disk else []
        start = f"dockerd --config-file {folder}/daemon.json"
        if rootless:
            for path in (folder, *folder.iterdir()):
                os.chown(path, NOBODY, NOBODY)
            start = (
                f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups env HOME={folder} "
                f"XDG_RUNTIME_DIR={folder}/run rootlesskit --copy-up=/etc --copy-up=/run "
                f"--propagation=rslave {start} --rootless"
            )
        script = "".join(f"mount {it} && " for it in (*own, *mounts)) + f"exec {start}"
        with (
            (folder / "log").open("wb") as log,
            subprocess.Popen(
                ["unshare", "--mount", "--net", "sh", "-c", script],
                stdout=log,
                stderr=log,
                start_new_session=True,
            ) as daemon,
        ):
            try:
                _wait_for(Engine(folder), daemon)
                yield Engine(folder)
            finally:
                daemon.terminate()
                with suppress(subprocess.TimeoutExpired):
                    daemon.wait(30)
                with suppress(ProcessLookupError):
                    os.killpg(daemon.pid, signal.SIGKILL)


def _wait_for(engine, daemon):
    deadline = time.monotonic() + 90
    while daemon.poll() is None and time.monotonic() < deadline:
        if "API listen on" in (engine.folder / "log").read_text():
            return
        time.sleep(0.1)
    pytest.skip(
        f"this machine cannot start the engine: {(engine.folder / 'log').read_text()[-400:]}"
    )
