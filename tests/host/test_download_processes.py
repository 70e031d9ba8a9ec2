"""Downloads in real processes: killed, interrupted, out of disk, and side by side."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.host.fault_server import DATA, HALF, FaultServer, fetch, first, isolate, sha256, stall

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals and limits")
both = pytest.mark.parametrize("pin", [DATA, None], ids=["pinned", "unpinned"])

CHILD = """
import resource, signal, sys
from pathlib import Path
from toolchain.progress import Progress
from toolchain.store.download import download

class Printing(Progress):
    def note(self, text):
        print(text, flush=True)

url, folder, pin, limit = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
if limit:
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), int(limit)))
print(download([url], Path(folder), sha256=pin or None, size=None, label="d", progress=Printing()))
"""


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


@contextmanager
def child(url, folder, pin, limit=""):
    command = [sys.executable, "-Bc", CHILD, url, folder, sha256(pin) if pin else "", str(limit)]
    with subprocess.Popen(
        command,
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_half(process, folder):
    while [path.stat().st_size for path in folder.glob("partial/*.part")] != [HALF]:
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.01)


@both
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_resumes_after_a_signal(tmp_path, pin, name):
    with FaultServer(first(stall)) as server:
        with child(server.url, tmp_path, pin) as process:
            wait_for_half(process, tmp_path)
            process.send_signal(signal.Signals[name])
            assert process.wait() == -signal.Signals[name]
        assert not (tmp_path / sha256(DATA)).exists()
        assert fetch(tmp_path, server.url, pin=pin) == DATA
    assert server.sent == len(DATA)


@both
def test_two_builds_download_once(tmp_path, pin):
    with FaultServer(first(stall)) as server, child(server.url, tmp_path, pin) as one:
        wait_for_half(one, tmp_path)
        with child(server.url, tmp_path, pin) as two:
            assert "waiting for another build" in two.stdout.readline()
            server.release.set()
            for process in (one, two):
                assert process.stdout.read().splitlines()[-1] == str(tmp_path / sha256(DATA))
    assert server.sent == len(DATA)
    assert (tmp_path / sha256(DATA)).read_bytes() == DATA


def test_a_full_disk_says_so_and_harms_nothing(tmp_path):
    with FaultServer() as server, FaultServer() as mirror:
        with child(server.url, tmp_path, DATA, limit=HALF) as process:
            message = process.stdout.read().splitlines()[-1]
        assert "SourceError" in message and "is full" in message and server.url in message
        assert len(server.requests) == 1
        assert not (tmp_path / sha256(DATA)).exists()
        assert fetch(tmp_path, mirror.url) == DATA
    assert mirror.sent == HALF
