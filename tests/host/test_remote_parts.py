"""What `--remote` does without another machine. tests/builds/test_remote.py has one."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.host.fault_server import sha256
from toolchain.errors import VerificationError
from toolchain.progress import Progress
from toolchain.remote.exchange import Exchange
from toolchain.remote.files import receive_files, send_files
from toolchain.remote.wire import Channel
from toolchain.store.cache import Cache
from toolchain.store.credentials import to_lend
from toolchain.store.sources import SourceStore

DATA = random.Random(0).randbytes(600_000)


@pytest.fixture
def ends():
    up, down = os.pipe(), os.pipe()
    both = Channel(down[0], up[1], patience=1), Channel(up[0], down[1], patience=1)
    with ThreadPoolExecutor() as pool:
        yield *both, pool
        for it in both:
            it.close()


@pytest.mark.parametrize(
    ("part", "starts"), [(b"", [0]), (DATA[:300_000], [300_000]), (b"wrong", [5, 0])], ids=range(3)
)
def test_a_transfer_goes_on_from_a_sound_part(ends, tmp_path, part, starts):
    near, far, pool = ends
    (tmp_path / f"{sha256(DATA)}.part").write_bytes(part)
    (tmp_path / "source").write_bytes(DATA)
    firsts = []

    @contextmanager
    def step():
        seen = []
        yield lambda done, total: seen.append(done)
        firsts.append(seen[0] - 2**18)

    sent = pool.submit(send_files, near, {sha256(DATA): tmp_path / "source"}, step)
    assert receive_files(far, far.receive("offer"), tmp_path, tmp_path) and sent.result() == []
    assert (tmp_path / sha256(DATA)).read_bytes() == DATA and firsts == starts
    assert not [*tmp_path.glob("*.part")]


def test_a_file_that_has_changed_is_not_kept(ends, tmp_path):
    near, far, pool = ends
    (source := tmp_path / "source").write_bytes(b"changed")
    sent = pool.submit(send_files, near, {sha256(DATA): source})
    assert not receive_files(far, far.receive("offer"), tmp_path, tmp_path)
    assert sent.result() == [source] == [*tmp_path.iterdir()]


def test_silence_is_a_loss_and_idleness_is_none(ends):
    (reading, held_open), (unread, writing), has_gone = os.pipe(), os.pipe(), threading.Event()
    deaf = Channel(reading, writing, patience=1.5)
    deaf.on_loss = has_gone.set
    with pytest.raises(ConnectionAbortedError):
        deaf.receive("anything")
    ends[0].send("late", b"\n\0", text="a\nb")
    found = ends[1].receive("late")
    assert has_gone.is_set() and (found["content"], found["text"]) == (b"\n\0", "a\nb")
    os.close(held_open)
    os.close(unread)


@pytest.mark.parametrize("name", ["../outside", "/outside", "output/..\\..\\outside", "C:outside"])
def test_the_far_end_cannot_choose_where_a_file_lands(ends, tmp_path, name):
    near, far, _ = ends
    exchange = Exchange("builder", SourceStore(Cache(tmp_path), Progress()), tmp_path, [])
    far.send("files", hashes={name: sha256(DATA)})
    far.send("offer", sizes={sha256(DATA): len(DATA)})
    with pytest.raises(VerificationError, match="nothing was replaced"):
        exchange.result(near, {})


def test_only_the_credentials_of_the_recipes_hosts_are_lent(monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine a.test login me password 1\nmachine b.test password 2")
    for name in ("HF_ENDPOINT", "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HF_TOKEN", "hf_1")
    assert to_lend(["https://a.test/x", "https://c.test/x"]) == {"https://a.test": "Basic bWU6MQ=="}
    assert to_lend(["https://huggingface.co/a/b"]) == {"https://huggingface.co": "Bearer hf_1"}


def test_a_destination_is_no_option_of_ssh(project):
    project.recipe()
    said = project.run("lock", "small.yaml", "--remote=-oProxyCommand=x", status=2).stderr
    assert "is not what ssh takes" in said
