"""Downloads from the Hugging Face Hub, with a loopback server as its endpoint."""

import time

import pytest

from tests.host.fault_server import DATA, FaultServer, Request, fetch, first, sha256
from tests.host.mirrors import only_loopback, root, write
from toolchain.errors import SourceError

PATH = "/owner/net/resolve/main/model.safetensors"
URL = f"https://huggingface.co{PATH}"
STORED = ".cache/huggingface/token"


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    with only_loopback(monkeypatch, tmp_path), FaultServer() as server:
        monkeypatch.setenv("HF_ENDPOINT", f"{root(server)}/hub/")
        yield server


def test_the_endpoint_is_asked_and_the_lock_keeps_the_hub(hub, project):
    project.run("lock", project.recipe(data={"source": {"url": f"{URL}?download=true"}}))
    assert [request.path for request in hub.requests] == [f"/hub{PATH}?download=true"]
    lock = (project.folder / "small.lock").read_text()
    assert URL in lock and sha256(DATA) in lock and hub.host not in lock


def test_the_token_goes_no_further_than_the_endpoint(hub, monkeypatch, tmp_path):
    write(tmp_path / STORED, "mine")
    with FaultServer() as storage:
        hub.behaviour = first(lambda request: request.reply(302, {"Location": storage.url}))
        assert fetch(tmp_path, URL.replace("://", "://me:for-the-hub@")) == DATA
        fetch(tmp_path, f"{root(hub)}/hubbub/file", pin=None)
    assert hub.seen("Authorization") == ["Bearer mine", None]
    assert storage.seen("Authorization") == [None]


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({}, STORED),
        ({"XDG_CACHE_HOME": "~/xdg"}, "xdg/huggingface/token"),
        ({"XDG_CACHE_HOME": "~/xdg", "HF_HOME": "$HOME/hf"}, "hf/token"),
        ({"HF_HOME": "~/hf", "HF_TOKEN_PATH": "~/chosen"}, "chosen"),
        ({"HF_HOME": "~/nowhere"}, None),
        ({"HF_TOKEN": "new", "HUGGING_FACE_HUB_TOKEN": "old"}, "new"),
        ({"HF_TOKEN": "", "HUGGING_FACE_HUB_TOKEN": "old"}, "old"),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "0"}, STORED),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "Yes"}, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "HF_TOKEN": "new"}, None),
    ],
)
def test_which_token_is_sent(variables, sent, hub, monkeypatch, tmp_path):
    for name in (STORED, "xdg/huggingface/token", "hf/token", "chosen"):
        write(tmp_path / name, f"{name}\n")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    fetch(tmp_path, URL)
    assert hub.seen("Authorization") == [sent and f"Bearer {sent}"]


def test_a_token_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / STORED).mkdir(parents=True)
    with pytest.raises(SourceError, match=r"huggingface/token: IsADirectoryError.*Set HF_TOKEN"):
        fetch(tmp_path, URL)


def test_a_malformed_endpoint_stops_only_the_hubs_files(hub, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_ENDPOINT", "mirror.example.org")
    with pytest.raises(SourceError, match="HF_ENDPOINT is not"):
        fetch(tmp_path, URL)
    assert fetch(tmp_path, hub.url) == DATA


@pytest.mark.parametrize(
    ("status", "headers", "pause"),
    [
        (429, {"RateLimit": '"resolvers";r=0;t=55'}, 55),
        (429, {"RateLimit": '"day";r=9;t=80000, "resolvers"; t=55; r=0'}, 55),
        (429, {"RateLimit": '"resolvers";r=0;t=55', "Retry-After": "70"}, 70),
        (429, {"RateLimit": "t=soon"}, 0.001),
        (503, {"RateLimit": '"resolvers";r=9;t=55'}, 0.001),
    ],
)
def test_a_rate_limit_is_waited_out(status, headers, pause, hub, monkeypatch, tmp_path):
    monkeypatch.setattr(time, "sleep", (pauses := []).append)
    hub.behaviour = first(lambda request: request.reply(status, headers))
    assert fetch(tmp_path, URL) == DATA and pauses == [pause]


def test_a_long_rate_limit_is_reported(hub, tmp_path):
    hub.behaviour = lambda request: request.reply(429, {"RateLimit": '"day";r=0;t=4000'})
    with pytest.raises(SourceError, match="wait 4000 s"):
        fetch(tmp_path, URL)


@pytest.mark.parametrize(
    ("status", "code", "variables", "advice"),
    [
        (401, "GatedRepo", {}, "gated. Accept its terms.*No token was found.*hf auth login"),
        (403, "GatedRepo", {"HF_TOKEN": "a"}, "gated. Accept its terms.*lacks access"),
        (401, "GatedRepo", {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, "because HF_HUB_DISABLE"),
        (401, "RepoNotFound", {}, "may be private.*No token was found"),
    ],
)
def test_a_refusal_has_its_own_advice(status, code, variables, advice, hub, monkeypatch, tmp_path):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    hub.behaviour = lambda request: request.reply(status, {"X-Error-Code": code})
    with pytest.raises(SourceError, match=advice):
        fetch(tmp_path, URL)


@pytest.mark.parametrize("repository", ["owner/net", "net", "datasets/owner/photos", "owner/blob"])
def test_a_page_is_refused_with_the_url_of_its_file(repository, tmp_path):
    file = f"https://huggingface.co/{repository}/resolve/main/blob/a.pth"
    with pytest.raises(SourceError, match=f"For the file, write {file}$"):
        fetch(tmp_path, file.replace("resolve", "blob"))
    assert fetch(tmp_path, file) == DATA


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
def test_an_empty_file_has_to_be_pinned(framing, hub, tmp_path):
    hub.behaviour = lambda request: Request.serve(request, b"", framing=framing)
    with pytest.raises(SourceError, match=f"empty file.*sha256: {sha256(b'')}"):
        fetch(tmp_path, hub.url, pin=None)
    with FaultServer() as mirror:
        assert fetch(tmp_path, hub.url, mirror.url, pin=None) == DATA
    assert fetch(tmp_path, hub.url, pin=b"") == b""
