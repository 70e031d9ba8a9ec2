"""py-rattler against a mirror that is silent, or only slow."""

import subprocess
import sys
import time

import pytest

from tests.host.fault_server import FaultServer
from tests.host.mirrors import PAYLOAD, TINY, conda_channel, only_loopback, use_conda_mirror
from toolchain.environment import conda

SILENCE = 1.5
CALLS = {
    "solve": "conda.solve_conda(['tiny'], folder)",
    "install": "conda.install_conda([TINY], folder / 'prefix', '/opt/tiny', folder)",
}
PROGRAM = """
import pathlib, sys
from tests.host.mirrors import TINY
from toolchain.environment import conda
conda.SILENCE_SECONDS, folder = 1, pathlib.Path(sys.argv[1])
"""


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    with only_loopback(monkeypatch, tmp_path):
        yield


def never_answer(request):
    request.stall()


def stop_halfway(request, body):
    request.serve(body, cut=len(body) // 2)
    request.stall()


def trickle(request, body):
    request.serve(body, cut=0)
    step = 1 + len(body) // 25
    for start in range(0, len(body) if request.command == "GET" else 0, step):
        request.wfile.write(body[start : start + step])
        time.sleep(SILENCE / 10 if len(body) > 1000 else 0)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "mirror", [never_answer, conda_channel(stop_halfway)], ids=["at once", "halfway"]
)
def test_a_silent_mirror_ends_the_process(tmp_path, mirror, call):
    with FaultServer(mirror) as server:
        use_conda_mirror(tmp_path, server)
        # In a process of its own, because a thread that still waits could keep that from ending.
        command = [sys.executable, "-c", PROGRAM + CALLS[call], tmp_path]
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert done.returncode == 1 and server.requests
    assert "SourceError: Could not" in done.stderr and "went silent for 1 s" in done.stderr


def test_a_slow_solve_is_not_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(conda, "SILENCE_SECONDS", SILENCE)
    with FaultServer(conda_channel(trickle)) as server:
        use_conda_mirror(tmp_path, server)
        assert conda.solve_conda(["tiny"], tmp_path) == [TINY]


def test_a_slow_install_is_not_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(conda, "SILENCE_SECONDS", SILENCE)
    with FaultServer(conda_channel(trickle)) as server:
        use_conda_mirror(tmp_path, server)
        conda.install_conda([TINY], tmp_path / "prefix", "/opt/tiny", tmp_path)
    assert (tmp_path / "prefix/payload").read_bytes() == PAYLOAD
