"""A real sshd that listens only on the loopback of a network namespace of its own."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.debian import unpack

PORT = 2222
# sshd wants a user and a folder of its own, and gets them only within these namespaces.
INSIDE = """
mount --rbind /run "$1/run" && mount -t tmpfs none /run && ln -s "$1/run/docker.sock" /run &&
mkdir /run/sshd && mount --bind "$1/passwd" /etc/passwd &&
ip link set lo up && export LD_LIBRARY_PATH=$2/usr/lib/x86_64-linux-gnu &&
exec "$2/usr/sbin/sshd" -De -f "$1/sshd_config"
"""


def why_not_here():
    if missing := [it for it in ("ssh", "ip", "nsenter", "apt-get") if not shutil.which(it)]:
        return f"there is no {missing[0]}"
    tried = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, text=True)
    return f"sshd cannot be confined: {tried.stderr.strip()}" if tried.returncode else None


def unpack_sshd(folder):
    unpack(["openssh-server/bookworm", "libwrap0"], folder)


class Builder:
    def __init__(self, folder, cache, pid):
        self.folder, self.cache, self._pid = folder, cache, pid
        self.inside = ["nsenter", "--target", str(pid), "--net"]
        self.path = f"{folder}/bin:{os.environ['PATH']}"

    def cut_after(self, **counts):
        """Of bytes `up` or `down`, in each later connection."""
        (self.folder / "cut").write_text(json.dumps(counts))

    def connections(self):
        """How many bytes each has sent up and down."""
        logs = (sorted(self.folder.glob(f"bytes-*.{it}")) for it in ("up", "down"))
        return [(up.stat().st_size, down.stat().st_size) for up, down in zip(*logs, strict=True)]

    def relay(self):
        return psutil.Process(int(max(self.folder.glob("connection-*")).read_text()))

    def processes(self):
        """Those that a login has started, wherever they have gone since."""
        found, marker = [], str(self.cache).encode()
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if marker in (process / "environ").read_bytes():
                    found.append(process)
        return found


@contextmanager
def builder(folder, programs, cache):
    """The destination `builder` leads there, for the `ssh` in the folder `bin`."""
    for name in ("bin", "home", "run"):
        (folder / name).mkdir(parents=True)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"builder {(folder / 'host.pub').read_text()}")
    (folder / "home/.bashrc").write_text("printf 'Welcome\\nto the builder'\n")
    (folder / "passwd").write_text(
        f"root:*:0:0::{folder}/home:/bin/bash\nsshd:*:99:99::/:/bin/false\n"
    )
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{PORT}\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/user.pub\nAuthenticationMethods publickey\nUsePAM no\n"
        f"SetEnv PTEBUILD_CACHE_DIR={cache} HF_ENDPOINT=http://127.0.0.1:8000\n"
    )
    command = ["unshare", "--net", "--mount", "sh", "-c", INSIDE, "sh", folder, programs]
    log = folder / "sshd.log"
    with log.open("wb") as errors, subprocess.Popen(command, stderr=errors) as sshd:
        try:
            while "listening" not in log.read_text():
                assert sshd.poll() is None, log.read_text()
            made = Builder(folder, cache, sshd.pid)
            relay = [
                *made.inside,
                sys.executable,
                "-I",
                Path(__file__).with_name("relay.py"),
                PORT,
                folder,
            ]
            (folder / "ssh_config").write_text(
                f"ProxyCommand {shlex.join(map(str, relay))}\nUser root\nBatchMode yes\n"
                f"IdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
                f"UserKnownHostsFile {folder}/known_hosts\nStrictHostKeyChecking yes\n"
            )
            ssh = shlex.join([shutil.which("ssh"), "-F", str(folder / "ssh_config")])
            (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {ssh} "$@"\n')
            (folder / "bin/ssh").chmod(0o755)
            yield made
        finally:
            sshd.terminate()
