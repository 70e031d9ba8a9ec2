"""Downloads against a server with faults."""

import gzip
import shutil
import socket
import time
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.host.fault_server import (
    DATA,
    HALF,
    Behaviour,
    FaultServer,
    Notes,
    Request,
    drop,
    fetch,
    first,
    isolate,
    sha256,
    stall,
)
from toolchain.errors import SourceError
from toolchain.progress import Progress
from toolchain.store import download, transfer

FLIPPED = DATA[:1000] + bytes([DATA[1000] ^ 1]) + DATA[1001:]
OTHER = DATA[::-1]
LOGIN = b"\n<!DOCTYPE html><html><form>Please sign in</form></html>"


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(time, "sleep", taken.append)
    return taken


def signed_once(request):
    if not request.path.startswith("/signed"):
        request.reply(302, {"Location": f"/signed?signature={request.number}"})
    elif request.path == f"/signed?signature={request.number - 1}":
        request.serve(cut=HALF)
    else:
        request.reply(403)


@dataclass
class Fault:
    behaviour: Behaviour
    wire: float = 1.15
    data: bytes = DATA
    size: int | None = None
    needs_hash: bool = False
    refusal: tuple[str, ...] = ()
    requests: int = 1


FAULTS = {
    "one drop": Fault(first(drop)),
    "a drop every 10%": Fault(lambda r: r.serve(cut=len(DATA) // 10)),
    "Range ignored": Fault(first(drop, then=lambda r: r.serve(ranges=False)), wire=1.5),
    "206 starts early": Fault(first(drop, then=lambda r: r.serve(start=r.offset - 5000))),
    "503s": Fault(first(lambda r: r.reply(503), times=4)),
    "429": Fault(first(lambda r: r.reply(429, {"Retry-After": "7"}))),
    "stall": Fault(first(stall)),
    "early close, no length": Fault(first(lambda r: r.serve(cut=HALF, framing="close"))),
    "drop in chunks": Fault(lambda r: r.serve(cut=HALF, framing="chunked")),
    "signed URL works once": Fault(signed_once),
    "Content-Encoding": Fault(
        lambda r: r.serve(cut=HALF, headers={"Content-Encoding": "gzip"}), data=gzip.compress(DATA)
    ),
    "flipped byte": Fault(first(lambda r: r.serve(FLIPPED)), wire=2, needs_hash=True),
    "junk after the length": Fault(lambda r: r.serve(junk=b"junk" * 500)),
    "replaced halfway": Fault(first(lambda r: r.serve(OTHER, cut=HALF)), wire=2),
    "404": Fault(lambda r: r.reply(404), refusal=("404 Not Found",)),
    "login page": Fault(lambda r: r.reply(200, body=LOGIN), refusal=("login", ".netrc")),
    "always wrong": Fault(
        lambda r: r.serve(FLIPPED),
        needs_hash=True,
        refusal=(f"expected sha256 {sha256(DATA)}", f"received sha256 {sha256(FLIPPED)}"),
        requests=2,
    ),
    "past the pinned size": Fault(
        lambda r: r.serve(DATA * 3, framing="chunked"),
        size=len(DATA),
        refusal=(f"runs past the pinned size of {len(DATA)}",),
    ),
}


@pytest.mark.parametrize(
    ("name", "pinned"),
    [(name, True) for name in FAULTS]
    + [(name, False) for name, fault in FAULTS.items() if not fault.needs_hash],
)
def test_fault(name, pinned, tmp_path, monkeypatch, pauses):
    fault = FAULTS[name]
    pin = fault.data if pinned else None
    if name == "stall":
        assert transfer.STALL_SECONDS <= 30
        monkeypatch.setattr(transfer, "STALL_SECONDS", 0.5)
    with FaultServer(fault.behaviour, fault.data) as server:
        if fault.refusal:
            with pytest.raises(SourceError) as caught:
                fetch(tmp_path, server.url, pin=pin, size=fault.size)
            for words in (server.url, *fault.refusal):
                assert words in str(caught.value)
            assert len(server.requests) == fault.requests
            assert [path.name for path in tmp_path.iterdir()] == ["partial"]
        else:
            assert fetch(tmp_path, server.url, pin=pin) == fault.data
            assert len(fault.data) <= server.sent <= fault.wire * len(fault.data)
            assert not list(tmp_path.glob("partial/*.part"))
    if name == "429":
        assert pauses == [7]


@settings(
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    replies=st.lists(
        st.fixed_dictionaries(
            {
                "cut": st.integers(0, 1100),
                "ranges": st.booleans(),
                "framing": st.sampled_from(["length", "chunked", "close"]),
                "start": st.none() | st.integers(0, 999),
            }
        ),
        max_size=5,
        unique_by=lambda reply: reply["cut"],
    ),
    pinned=st.booleans(),
    size=st.sampled_from([None, 1000]),
)
def test_any_run_of_faults_gives_the_file(tmp_path_factory, replies, pinned, size):
    data, script = DATA[:1000], iter(replies)
    with FaultServer(lambda r: r.serve(**next(script, {})), data) as server:
        folder = tmp_path_factory.mktemp("run")
        assert fetch(folder, server.url, pin=data if pinned else None, size=size) == data


def test_a_file_that_is_there_costs_no_request(tmp_path):
    (tmp_path / sha256(DATA)).write_bytes(DATA)
    with FaultServer() as server:
        assert fetch(tmp_path, server.url) == DATA
    assert not server.requests


def test_an_unpinned_url_is_asked_afresh(tmp_path):
    with FaultServer() as server:
        assert fetch(tmp_path, server.url, pin=None) == DATA
        server.data = OTHER
        assert fetch(tmp_path, server.url, pin=None) == OTHER


@pytest.mark.parametrize(
    ("kept", "passes"), [(DATA, 0), (DATA[:HALF], 0.5), (OTHER[:HALF], 1.5), (DATA + b"x", 1)],
    ids=["whole", "half", "damaged", "too long"],
)  # fmt: skip
def test_a_part_kept_from_before(tmp_path, kept, passes):
    (tmp_path / "partial").mkdir()
    (tmp_path / "partial" / f"{sha256(DATA)}.part").write_bytes(kept)
    with FaultServer() as server:
        assert fetch(tmp_path, server.url) == DATA
    assert server.sent == passes * len(DATA)


@pytest.mark.parametrize(
    ("options", "resumes"),
    [
        ({"validator": "Last-Modified"}, True),
        ({"validator": None}, False),
        ({"validator": None, "headers": {"ETag": 'W/"weak"'}}, False),
    ],
)
def test_unpinned_resumes_only_with_a_validator(tmp_path, options, resumes):
    behaviour = first(lambda r: r.serve(cut=HALF, **options), then=lambda r: r.serve(**options))
    with FaultServer(behaviour) as server:
        assert fetch(tmp_path, server.url, pin=None) == DATA
    assert server.seen("Range") == [None, f"bytes={HALF}-" if resumes else None]


def test_two_versions_are_not_joined_when_if_range_is_ignored(tmp_path):
    behaviour = first(lambda r: r.serve(OTHER, cut=HALF), then=lambda r: r.serve(if_range=False))
    with FaultServer(behaviour) as server:
        assert fetch(tmp_path, server.url, pin=None) == DATA


@pytest.mark.parametrize(("validator", "passes"), [("ETag", 1), (None, 2)])
def test_an_end_that_nothing_vouches_for_is_confirmed(tmp_path, validator, passes):
    with FaultServer(lambda r: r.serve(framing="close", validator=validator)) as server:
        assert fetch(tmp_path, server.url, pin=None) == DATA
    assert (len(server.requests), server.sent) == (2, passes * len(DATA))


@pytest.mark.parametrize("pinned", [True, False])
@pytest.mark.parametrize(
    "failure",
    [lambda r: r.reply(503), lambda r: r.reply(404), lambda r: r.reply(200, body=LOGIN)],
    ids=["503", "404", "login"],
)
def test_mirrors_in_order_and_a_pinned_part_carries_over(tmp_path, pinned, failure):
    with FaultServer(first(drop, then=failure)) as a, FaultServer() as b, FaultServer() as c:
        assert fetch(tmp_path, a.url, b.url, c.url, pin=DATA if pinned else None) == DATA
    assert (a.sent >= HALF, b.sent, c.sent) == (True, HALF if pinned else len(DATA), 0)


def test_a_mirror_with_wrong_content_is_passed_over(tmp_path):
    with FaultServer(data=OTHER) as wrong, FaultServer() as right:
        assert fetch(tmp_path, wrong.url, right.url) == DATA
    assert right.sent == len(DATA)


def test_every_mirror_is_named_with_its_cause(tmp_path, pauses):
    with socket.socket() as closed, FaultServer(lambda r: r.reply(503)) as busy:
        closed.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{closed.getsockname()[1]}/a"
        with pytest.raises(SourceError) as caught:
            fetch(tmp_path, dead, busy.url)
    _, one, two = str(caught.value).splitlines()
    assert f"{dead}: ConnectionError" in one and "refused; gave up after 3" in one
    assert f"{busy.url}: HTTP 503" in two
    assert len(busy.requests) == download.ATTEMPTS
    assert pauses == [0.001 * 2**n for n in (0, 1, 0, 1, 2, 3, 4, 5)]


@pytest.mark.parametrize("pin", [DATA, None], ids=["pinned", "unpinned"])
def test_the_same_half_again_and_again_is_no_progress(tmp_path, pin):
    with (
        FaultServer(lambda r: r.serve(cut=HALF, ranges=False)) as server,
        pytest.raises(SourceError, match="without progress"),
    ):
        fetch(tmp_path, server.url, pin=pin)
    assert len(server.requests) == 1 + download.ATTEMPTS


@pytest.mark.parametrize(
    ("behaviour", "size", "words"),
    [
        (Request.serve, 5, f"has {len(DATA)} bytes, but the pinned size is 5"),
        (lambda r: r.serve(b"abc", framing="chunked"), 5, "has 3 bytes, but the pinned size is 5"),
        (lambda r: r.reply(429, {"Retry-After": "3600"}), None, "wait 3600 s"),
        (lambda r: r.reply(401), None, "401 Unauthorized.*netrc"),
        (lambda r: r.reply(204), None, "204 No Content"),
        (lambda r: r.reply(302, {"Location": "/again"}), None, "redirects never end"),
        (lambda r: r.reply(302, {"Location": "file:///data"}), None, r"not http\(s\)"),
        (lambda r: r.reply(200, {"Content-Type": "text/html"}, b"<!-- -->"), None, "login"),
    ],
)
def test_other_refusals(tmp_path, pauses, behaviour, size, words):
    with FaultServer(behaviour) as server, pytest.raises(SourceError, match=words):
        fetch(tmp_path, server.url, pin=None, size=size)
    assert not pauses


@pytest.mark.parametrize("data", [DATA, b"file,label\n", b"\n"], ids=["binary", "text", "blank"])
def test_a_file_mislabelled_as_html_arrives(tmp_path, data):
    with FaultServer(lambda r: r.serve(headers={"Content-Type": "text/html"}), data) as server:
        assert fetch(tmp_path, server.url, pin=None) == data


def test_a_file_larger_than_the_free_space_is_not_begun(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with FaultServer() as server, pytest.raises(SourceError, match=r"is full.*1000 are free"):
        fetch(tmp_path, server.url)
    assert [path.stat().st_size for path in tmp_path.glob("partial/*.part")] == [0]


def test_progress_counts_bytes_across_a_resume(tmp_path):
    updates = []

    class Recorder(Progress):
        @contextmanager
        def step(self, label, unit="samples"):
            assert (label, unit) == ("data", "bytes")
            yield lambda done, total: updates.append((done, total))

    with FaultServer(first(drop)) as server:
        fetch(tmp_path, server.url, progress=Recorder())
    assert (HALF, len(DATA)) in updates and updates[-1] == (len(DATA), len(DATA))


def test_a_pause_is_announced(tmp_path, pauses):
    notes = Notes()
    with FaultServer(first(lambda r: r.reply(429, {"Retry-After": "120"}))) as server:
        fetch(tmp_path, server.url, progress=notes)
    assert notes.notes == ["data: HTTP 429 Too Many Requests; trying again in 120 s"]


def test_equal_bytes_from_another_url_leave_the_stored_file_alone(tmp_path):
    stored = tmp_path / sha256(DATA)
    with FaultServer() as server:
        fetch(tmp_path, f"{server.url}?one", pin=None)
        before = stored.stat()
        fetch(tmp_path, f"{server.url}?two", pin=None)
        assert (stored.stat().st_ino, stored.stat().st_ctime_ns) == (
            before.st_ino,
            before.st_ctime_ns,
        )
        stored.write_bytes(FLIPPED)
        assert fetch(tmp_path, f"{server.url}?three", pin=None) == DATA
