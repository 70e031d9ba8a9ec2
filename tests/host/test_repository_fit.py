"""A repository that cannot do the task is refused before anything is installed."""

import csv
import json
import struct

import pytest
import yaml

from tests.host.stand_in_hub import SHARDS, recipe
from toolchain.catalog.tasks import TASKS
from toolchain.errors import UsageError
from toolchain.pipeline.repository_fit import files_in, require_fit, require_task
from toolchain.recipe.load import load_recipe

TEXT, PICTURE, WRITING = "text-classification", "image-classification", "text-generation"
SPEECH = "automatic-speech-recognition"
TAGGER = {"architectures": ["BertForTokenClassification"]}
CLASSIFIER = {"architectures": ["BertForSequenceClassification"]}
TIMM = {"architecture": "resnet18", "num_classes": 10, "pretrained_cfg": {}}
BODY = {"embeddings.token_type_embeddings.weight": [2, 8], "pooler.dense.weight": [8, 8]}
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def save(folder, config, shapes):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    header = json.dumps({name: {"shape": it} for name, it in shapes.items()}).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    return folder


def local(project, task=TEXT):
    return recipe(project, {"hub": {"path": "net"}, "task": task}, TASKS[task].loader)


@pytest.mark.parametrize(
    ("architecture", "fitting"),
    [
        ("BertModel", None),
        ("BertForMaskedLM", None),
        ("BertForTokenClassification", None),
        ("BertForMultipleChoice", None),
        ("DistilBertForQuestionAnswering", None),
        ("DetrForObjectDetection", None),
        ("SegformerForSemanticSegmentation", None),
        ("Wav2Vec2ForCTC", None),
        ("WhisperForAudioClassification", None),
        ("CLIPModel", None),
        ("Qwen3ForSequenceClassification", TEXT),
        ("DeiTForImageClassificationWithTeacher", PICTURE),
        ("GPT2LMHeadModel", WRITING),
        ("LlamaForCausalLM", WRITING),
        ("Gemma3ForConditionalGeneration", WRITING),
        ("WhisperForConditionalGeneration", SPEECH),
    ],
)
def test_a_head_does_its_own_task_and_gives_features(architecture, fitting):
    for name, task in TASKS.items():
        if name == fitting or name.endswith("feature-extraction"):
            require_task(task, {"architectures": [architecture]}, "net")
        else:
            with pytest.raises(UsageError, match=f"holds a {architecture}, and {name} needs"):
                require_task(task, {"architectures": [architecture]}, "net")


@pytest.mark.parametrize(
    ("task", "config"),
    [
        (WRITING, {"architectures": ["BartForConditionalGeneration"], "is_encoder_decoder": True}),
        (PICTURE, TIMM | {"num_classes": 0}),
        (TEXT, TIMM),
        (TEXT, {"id2label": {"0": "O", "1": "B-LOC"}}),
    ],
)
def test_the_rest_of_a_config_counts_too(task, config):
    with pytest.raises(UsageError, match="Choose a repository"):
        require_task(TASKS[task], config, "net")


@pytest.mark.parametrize("config", [{}, CLASSIFIER])
def test_the_weights_have_to_hold_the_head(project, config):
    whole = save(project.folder / "whole", config, BODY | {"classifier.weight": [2, 8]})
    cut = save(project.folder / "cut", config, BODY | {"cls.seq_relationship.weight": [2, 8]})
    require_fit(loaded := load_recipe(local(project)), files_in(whole))
    with pytest.raises(UsageError, match="no layer that scores the classes"):
        require_fit(loaded, files_in(cut))


def test_a_folder_is_refused_with_nothing_installed(project):
    save(project.folder / "net", TAGGER, BODY | {"classifier.weight": [2, 8]})
    local(project)
    assert "model.task: the repository holds a BertForToken" in project.build(status=2).stderr
    assert not list(project.cache.glob("environments/*"))
    project.run("check", "small.yaml", status=2)


def test_a_pointer_counts_only_in_a_file_that_is_read(project):
    folder = save(project.folder / "net", {}, BODY)
    (folder / "pytorch_model.bin").write_text(POINTER)
    require_fit(loaded := load_recipe(local(project, "feature-extraction")), files_in(folder))
    (folder / "model.safetensors").write_text(POINTER)
    with pytest.raises(UsageError, match=r"model\.safetensors is a Git LFS pointer.*git lfs pull"):
        require_fit(loaded, files_in(folder))


def test_init_and_lock_refuse_before_the_weights_are_fetched(hub, project):
    hub.files["config.json"] = json.dumps(TAGGER).encode()
    project.run("init", "new.yaml", "--hub", "owner/net", "--task", TEXT, status=2)
    project.run("lock", recipe(project, {"task": TEXT}), status=2)
    assert not any(SHARDS["a"] in it.path for it in hub.requests)
    assert not [*project.folder.glob("new*"), *project.folder.glob("*.lock")]


def test_a_current_lock_does_not_let_another_task_through(hub, project, tmp_path):
    hub.files["config.json"] = json.dumps(TAGGER).encode()
    project.run("lock", recipe(project))
    project.cache = tmp_path / "another cache"
    said = project.run("lock", recipe(project, {"task": TEXT}), "--locked", status=2).stderr
    assert "BertForTokenClassification" in said


def test_a_timm_repository_gets_its_package(hub, project):
    hub.files["config.json"], hub.task = json.dumps(TIMM).encode(), PICTURE
    project.run("init", "new.yaml", "--hub", "owner/net")
    (package,) = yaml.safe_load((project.folder / "new.yaml").read_text())["toolchain"]["packages"]
    folder = save(project.folder / "net", TIMM, {})
    with pytest.raises(UsageError, match=rf"add `toolchain: {{packages: \[{package}\]}}`"):
        require_fit(load_recipe(local(project, PICTURE)), files_in(folder))


def test_a_reranker_starts_with_pairs(hub, project):
    hub.files["config.json"], hub.task = json.dumps(CLASSIFIER).encode(), "text-ranking"
    project.run("init", "new.yaml", "--hub", "owner/net")
    rows = list(csv.DictReader((project.folder / "new-data/pairs.csv").read_text().splitlines()))
    assert len(rows) == 44 and all(it["text"] and it["text_pair"] for it in rows)


@pytest.mark.parametrize("siblings", [None, ["config.json"]])
def test_a_listing_without_files_is_named(hub, project, siblings):
    hub.listing = {"siblings": siblings}
    assert "does not list a repository's" in project.run("lock", recipe(project), status=3).stderr
