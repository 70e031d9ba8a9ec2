"""A Hub model's recipe, lock and starter, with a loopback server as the Hub."""

import json
from pathlib import Path

import pytest
import yaml

from tests.host.fault_server import sha256
from tests.host.stand_in_hub import COMMIT, MODEL, NEEDED, SHARDS, recipe
from tests.project import CPU, NPU
from toolchain.recipe.load import load_recipe


def test_the_lock_pins_each_needed_file_and_no_other(hub, project):
    project.run("lock", recipe(project, {"revision": "v1"}))
    lock = json.loads((project.folder / "small.lock").read_text())
    pinned = {name: it["sha256"] for name, it in lock["hub_files"].items()}
    assert pinned == {name: sha256(content) for name, content in NEEDED.items()}
    assert lock["sources"]["hub"]["version"] == COMMIT
    assert hub.requests[0].path.endswith("/revision/v1")

    hub.requests.clear()
    said = project.run("fetch", "small.yaml", "--only", "hub", "--locked", "--json").stdout
    (folder,) = json.loads(said).values()
    assert (Path(folder["hub"]) / SHARDS["b"]).read_bytes() == b"second" and not hub.requests


def test_a_file_that_changed_on_the_hub_is_refused(hub, project, tmp_path):
    project.run("lock", recipe(project))
    hub.files[SHARDS["b"]] = b"other!"
    project.cache = tmp_path / "another cache"
    said = project.run("fetch", "small.yaml", "--only", "hub", status=3).stderr
    assert sha256(b"second") in said and sha256(b"other!") in said


def test_a_shard_has_to_lie_in_the_repository(hub, project):
    hub.files["model.safetensors.index.json"] = b'{"weight_map": {"a": "../../outside"}}'
    assert "not a plain path" in project.run("lock", recipe(project), status=3).stderr


def test_a_repository_that_transformers_cannot_load_is_named(hub, project):
    del hub.files["config.json"]
    assert "owner/net has no config.json" in project.run("lock", recipe(project), status=2).stderr


@pytest.mark.parametrize(
    ("stated", "flags", "task"),
    [
        ("sentence-similarity", (), "feature-extraction"),
        ("text-generation", (), "text-generation"),
        ("automatic-speech-recognition", (), "automatic-speech-recognition"),
        ("image-classification", (), "image-classification"),
        ("fill-mask", ("--task", "feature-extraction"), "feature-extraction"),
    ],
)
def test_init_takes_the_task_from_the_repository(hub, project, stated, flags, task):
    hub.task = stated
    project.run("init", "new.yaml", "--hub", "https://huggingface.co/owner/net/", *flags)
    written = yaml.safe_load((project.folder / "new.yaml").read_text())
    assert written["model"] == {"hub": "owner/net", "task": task}
    project.run("check", "new.yaml")


@pytest.mark.parametrize(
    "files",
    [{"chat_template.jinja": b"{{ x }}"}, {"tokenizer_config.json": b'{"chat_template": "x"}'}],
)
def test_init_starts_an_instruct_model_with_chats(hub, project, files):
    hub.task, hub.files = "text-generation", hub.files | files
    project.run("init", "new.yaml", "--hub", "owner/net")
    (samples,) = (project.folder / "new-data").iterdir()
    assert all(json.loads(it)["messages"] for it in samples.read_text().splitlines())


@pytest.mark.parametrize(
    ("target", "millions", "need"),
    [(NPU, 1200, "19.7 GB of memory, and up to 40 GB"), (CPU, 4000, "16.5 GB of memory")],
)
def test_a_model_too_large_for_the_limit_is_told_so_at_once(hub, project, target, millions, need):
    for shard in SHARDS.values():
        header = json.dumps({shard: {"shape": [millions // 2, 10**6]}, "__metadata__": {}}).encode()
        hub.files[shard] = len(header).to_bytes(8, "little") + header
    name = recipe(project, {"task": "text-generation"}, targets={"one": target})
    said = project.run("build", name, "--executor", "native", status=2).stderr
    assert f"needs at least {need}" in said and "`limits.memory` is 12.9 GB" in said


def test_init_names_a_task_that_it_cannot_build(hub, project):
    hub.task = "text-to-image"
    said = project.run("init", "new.yaml", "--hub", "owner/net", status=2).stderr
    assert "its task is text-to-image" in said and not list(project.folder.glob("new*"))


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        ({"task": None}, {}, "this needs a `task`"),
        ({"task": "text-generaton"}, {}, "text-generation"),
        ({"task": "text2text-generation"}, {"targets": {"npu": NPU}}, "does not work on qnn yet"),
        ({"task": "text-generation", "args": {"context": 8, "chunk": 8}}, {}, "has to be less"),
        ({"weights": {"path": "data"}}, {}, "the repository and its task decide this"),
        ({}, {"loader": "audio-folder"}, "this task takes `text`"),
        ({}, {"gates": {"max_kl": 0.1}}, "for the tasks that write tokens"),
        ({}, {"targets": {"npu": NPU | {"embeddings": "int8"}}}, "cannot quantize embeddings"),
        ({}, {"targets": {"cpu": CPU | {"group_size": 48}}}, "multiple of 32"),
    ],
)
def test_check_refuses(project, model, changes, message):
    assert message in project.run("check", recipe(project, model, **changes), status=2).stderr


def test_only_stated_tokens_can_be_too_many_for_the_context(project):
    model = MODEL | {"task": "text-generation", "args": {"context": 96}}
    name = project.recipe(model=model, data={"loader": "text"})
    assert load_recipe(project.folder / name).recipe.data.args["tokens"] == 96
    project.recipe(model=model, data={"loader": "text", "args": {"tokens": 97}})
    assert "do not fit a context of 96" in project.run("check", name, status=2).stderr
