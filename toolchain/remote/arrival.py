"""The first code at the far end. It installs the near end's release, and hands over to that.

It imports only Python's own modules.
"""

import os
import platform
import shutil
import sys
import tempfile
import zipfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from .files import receive_files
from .wire import Channel

GREETING = b"ptebuild has arrived\n"


def main() -> None:
    # Whatever a library prints or reads must not get between the messages.
    reading, writing = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.write(writing, GREETING)
    channel = Channel(reading, writing)
    with suppress(ConnectionAbortedError):
        python = "{}.{}".format(*sys.version_info)
        system, machine, libc = platform.system(), platform.machine(), platform.libc_ver()
        channel.send("facts", system=system, machine=machine, libc=libc, python=python)
        try:
            sys.path[:0] = [str(_installed(channel, it)) for it in channel.receive("use")["names"]]
        except ConnectionAbortedError:
            raise
        except OSError as error:
            channel.send("error", type="OSError", text=f"{type(error).__name__}: {error}")
            channel.receive()
        import_module("toolchain.remote.serving").serve(channel)


def _installed(channel: Channel, name: str) -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ptebuild")
    folder = Path(os.environ.get("PTEBUILD_CACHE_DIR") or usual).expanduser() / "releases"
    if (folder / name).is_dir():
        return folder / name
    folder.mkdir(parents=True, exist_ok=True)
    channel.send("send release", name=name)
    offer = channel.receive("offer")
    with tempfile.TemporaryDirectory(dir=folder, prefix=".ptebuild-") as scratch:
        if not receive_files(channel, offer, Path(scratch), folder):
            raise ConnectionAbortedError
        draft = Path(scratch, "draft")
        with zipfile.ZipFile(Path(scratch, *offer["sizes"])) as archive:
            archive.extractall(draft)
        for program in draft.glob("bin/*"):
            shutil.copymode(draft, program)  # a zip keeps no modes, and a folder has its x
        with suppress(OSError):  # another build was quicker
            draft.rename(folder / name)
    return folder / name
