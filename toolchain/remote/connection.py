"""One `ssh` process, with this release of ptebuild running at its far end."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from toolchain.errors import BuildError, UsageError
from toolchain.remote import reports
from toolchain.remote.arrival import GREETING
from toolchain.remote.files import send_files
from toolchain.remote.release import LEAST_GLIBC, Release
from toolchain.remote.wire import Channel, Message
from toolchain.store.hashing import sha256_of
from toolchain.store.sources import SourceStore

_NO_PYTHON, _SSH_FAILED = 86, 255
_SECONDS_TO_CLEAN_UP = 30
# All that the far shell ever sees. It means the same to sh, zsh, fish and csh.
_COMMAND = (
    "sh -c 'for p in python3 python3.15 python3.14 python3.13 python3.12 python3.11; do "
    '"$p" -c "import sys; sys.exit(sys.version_info < (3, 11))" </dev/null 2>/dev/null && '
    'exec "$p" -I -S -c "import sys; s = sys.stdin.buffer; exec(s.read(int(s.readline())))"; '
    f"done; exit {_NO_PYTHON}'"
)
_LOADER = """
import sys, types
sys.modules["arriving"] = types.ModuleType("arriving")
for name, source in {sources!r}:
    module = sys.modules["arriving." + name] = types.ModuleType("arriving." + name)
    module.__package__ = "arriving"
    exec(compile(source, name, "exec"), vars(module))
module.main()
"""


@contextmanager
def connected(destination: str, store: SourceStore) -> Iterator[Channel]:
    """When the block ends, in whatever way, so does all that it has started at the far end."""
    if not re.fullmatch(r"[^-\s][^\s]*", destination):
        raise UsageError(f"--remote: {destination!r} is not what ssh takes, such as me@builder.")
    if not (ssh := shutil.which("ssh")):
        raise UsageError("--remote needs `ssh` on the PATH. Install OpenSSH's client.")
    pipe, channel = subprocess.PIPE, None
    command = [ssh, "-T", "--", destination, _COMMAND]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as process:
        try:
            channel = _greeted(process, destination)
            _install(channel, destination, store)
            yield channel
        except ConnectionAbortedError:
            raise BuildError(
                f"The connection to {destination} was lost. Run the command again, and it goes on "
                "from what has been sent and built."
            ) from None
        finally:
            _end(process, channel)


def _greeted(process: "subprocess.Popen[bytes]", destination: str) -> Channel:
    assert process.stdin and process.stdout
    here, names = Path(__file__), ("wire", "files", "arrival")
    sources = [(it, here.with_stem(it).read_text("utf-8")) for it in names]
    code = _LOADER.format(sources=sources).encode()
    with suppress(OSError), open(process.stdin.fileno(), "wb", closefd=False) as stream:
        stream.write(b"%d\n%b" % (len(code), code))
    # A shell's start-up files may print first.
    if any(line.endswith(GREETING) for line in process.stdout):
        channel = Channel(os.dup(process.stdout.fileno()), os.dup(process.stdin.fileno()))
        process.stdin.close()
        return channel
    if (status := process.wait()) == _NO_PYTHON:
        raise UsageError(f"{destination} has no Python 3.11 or later on its PATH. Install one.")
    what = "ssh could not connect to" if status == _SSH_FAILED else "ptebuild could not start on"
    raise BuildError(f"{what} {destination}. Check that `ssh {destination} python3 -V` works.")


def _install(channel: Channel, destination: str, store: SourceStore) -> None:
    facts = channel.receive("facts")
    libc, number = facts["libc"]
    has_glibc = libc == "glibc" and tuple(map(int, number.split("."))) >= LEAST_GLIBC
    if (facts["system"], facts["machine"], has_glibc) != ("Linux", "x86_64", True):
        raise UsageError(
            f"Building needs x86-64 Linux with glibc {'.'.join(map(str, LEAST_GLIBC))} or later, "
            f"and {destination} is {facts['system']} on {facts['machine']} with "
            f"{libc or 'no glibc'} {number}".rstrip()
            + ". Choose another machine."
        )
    release = Release(store, facts["python"])
    step = partial(store.progress.step, f"install ptebuild on {destination}", "bytes")

    def answer(message: Message) -> None:
        if message["kind"] == "error":
            raise reports.error_from(message, destination)
        if message["name"] in release.names:
            archive = release.archive(message["name"])
            send_files(channel, {sha256_of(archive): archive}, step)

    channel.on_other = answer
    channel.send("use", names=release.names)
    channel.receive("ready")


def _end(process: "subprocess.Popen[bytes]", channel: Channel | None) -> None:
    """The far end takes the end of its input as the sign to clean up."""
    try:
        if channel:
            channel.close()
            deadline = time.monotonic() + _SECONDS_TO_CLEAN_UP
            while not channel.is_lost and time.monotonic() < deadline:
                time.sleep(0.01)
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
    finally:
        process.terminate()
