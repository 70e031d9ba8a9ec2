"""A stand-in for a phone: a real adbd in a chroot, and a real adb that can reach nothing else.

adbd is a root shell without authentication, so it and its client run only inside namespaces made
here. A network namespace may not confine vsock, so a preloaded library refuses those sockets.
"""

import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/proc", "/sys", "/dev/null", "/dev/urandom")
PORT = 5555
PROPERTIES = {"ro.product.model": "Stand-in", "ro.soc.model": "SM8550P"}
PROPERTIES |= {"ro.product.cpu.abi": "x86_64", "ro.build.version.release": "15"}
# Asks for a key and never accepts one, as a phone does until its owner agrees.
LOCKED = """
import socket, struct, sys
peer, _ = socket.create_server(("127.0.0.1", int(sys.argv[1]))).accept()
AUTH, stream = 0x48545541, peer.makefile("rb")
while header := stream.read(24):
    command, kind, _, length, _, _ = struct.unpack("<6I", header)
    stream.read(length)
    if (command, kind) != (AUTH, 3):
        peer.sendall(struct.pack("<6I", AUTH, 1, 0, 20, 0, AUTH ^ 0xFFFFFFFF) + bytes(20))
"""


def wait_until(is_true, seconds=60):
    deadline = time.monotonic() + seconds
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class StandIn:
    def __init__(self, folder, programs, first_process, stack):
        self.root, self._programs, self._stack = folder / "root", programs, stack
        self.storage = self.root / "data/local/tmp"
        self._enter = ["nsenter", "--target", str(first_process), "--net", "--mount", "--pid"]
        libraries = programs / "usr/lib/x86_64-linux-gnu"
        self._confined = ["env", f"LD_PRELOAD={programs}/no_vsock.so"]
        self._confined.append(f"LD_LIBRARY_PATH={libraries}/android:{libraries}")
        self._require_no_vsock()
        quiet = (f"HOME={folder}", "ADB_MDNS=0", "ADB_EMU=0", "ADB_USB=0")
        client = [*self._confined, *quiet, f"{programs}/usr/bin/adb", "-P", "5099"]
        self.path = folder / "bin"
        self._script(
            self.path / "adb", f'exec {shlex.join(self._enter)} --wd=. {shlex.join(client)} "$@"'
        )
        self._first = psutil.Process(first_process)
        self.describe({})

    def _require_no_vsock(self):
        attempt = [sys.executable, "-c", "import socket; socket.socket(socket.AF_VSOCK)"]
        said = subprocess.run([*self._enter, *self._confined, *attempt], capture_output=True)
        assert b"PermissionError" in said.stderr, said.stderr

    @staticmethod
    def _script(file, text):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"#!/bin/sh\n{text}\n")
        file.chmod(0o755)

    def describe(self, changes):
        cases = (f"{key}) echo {shlex.quote(it)};;" for key, it in (PROPERTIES | changes).items())
        self._script(self.root / "system/bin/getprop", f"case $1 in {' '.join(cases)} esac")

    def adb(self, *arguments, **options):
        return subprocess.check_output([self.path / "adb", *arguments], text=True, **options)

    def processes(self):
        """The names of those that run in its namespaces, and have not ended."""
        namespace, found = Path(f"/proc/{self._first.pid}/ns/pid").readlink(), []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                is_inside = Path(f"/proc/{process.pid}/ns/pid").readlink() == namespace
                if is_inside and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process.name())
        return found

    def plug_in(self, port=PORT):
        """Returns the process of its adbd."""
        adbd = self._programs / "usr/lib/android-sdk/platform-tools/adbd"
        variables = (f"ADBD_PORT={port}", "PATH=/system/bin:/usr/bin:/bin")
        chroot = ["chroot", self.root, "env", "-i", *self._confined[1:], *variables, adbd]
        return self._connected(chroot, port, "device")

    def plug_in_locked(self, port):
        self._connected([sys.executable, "-c", LOCKED, str(port)], port, "unauthorized")

    def _connected(self, command, port, state):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        entering = subprocess.Popen([*self._enter, *command], **quiet)
        self._stack.callback(entering.wait)

        def is_listed():
            self.adb("connect", f"127.0.0.1:{port}")
            return f"127.0.0.1:{port}\t{state}" in self.adb("devices")

        wait_until(is_listed)
        return psutil.Process(entering.pid).children()[0]


@contextmanager
def stand_in(folder, programs, environment):
    """All that runs inside ends with the block."""
    for name in ("data/local/tmp", "tmp"):
        (folder / "root" / name).mkdir(parents=True)
    inside = [sys.executable, Path(__file__).with_name("inside.py"), folder / "root"]
    inside += [Path("/proc/self/ns/net").readlink(), *SYSTEM, programs, environment]
    confine = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack, subprocess.Popen([*confine, *inside], **pipes) as holder:
        assert holder.stdout.readline() == b"ready\n"
        (first,) = psutil.Process(holder.pid).children()
        yield StandIn(folder, programs, first.pid, stack)
