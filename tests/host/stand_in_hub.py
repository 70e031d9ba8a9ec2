"""A loopback server as the Hub, and a recipe for its one repository."""

import json

import pytest

from tests.host.fault_server import FaultServer
from tests.host.mirrors import only_loopback, root

COMMIT = "c0" * 20
SHARDS = {"a": "model-1-of-2.safetensors", "b": "model-2-of-2.safetensors"}
NEEDED = {
    "config.json": b"{}",
    "tokenizer.json": b"[]",
    "1_Pooling/config.json": b'{"pooling_mode": "cls"}',
    "model.safetensors.index.json": json.dumps({"weight_map": SHARDS}).encode(),
    SHARDS["a"]: b"first",
    SHARDS["b"]: b"second",
}
MODEL = {"factory": None, "hub": "owner/net", "task": "feature-extraction"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    def answer(request):
        if request.path.startswith("/api/models/owner/net/revision/"):
            names = [{"rfilename": name} for name in server.files]
            listing = {"sha": COMMIT, "siblings": names, "pipeline_tag": server.task}
            return request.reply(200, body=json.dumps(listing | server.listing).encode())
        body = server.files.get(request.path.removeprefix(f"/owner/net/resolve/{COMMIT}/"))
        return request.reply(404) if body is None else request.reply(200, body=body)

    with only_loopback(monkeypatch, tmp_path), FaultServer(answer) as server:
        server.files = NEEDED | {"own.py": b"", "onnx/model.onnx": b"", "pytorch_model.bin": b""}
        server.task, server.listing = "sentence-similarity", {}
        monkeypatch.setenv("HF_ENDPOINT", root(server))
        yield server


def recipe(project, model=(), loader="text", **changes):
    return project.recipe(model=MODEL | dict(model), data={"loader": loader}, **changes)
