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
        ("BertForTokenClassification", "token-classification"),
        ("BertForMultipleChoice", None),
        ("DistilBertForQuestionAnswering", "question-answering"),
        ("DetrForObjectDetection", "object-detection"),
        ("SegformerForSemanticSegmentation", "image-segmentation"),
        ("Wav2Vec2ForCTC", SPEECH),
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
        if (
            name == fitting
            or (name, fitting) == ("text-ranking", TEXT)
            or name.endswith("feature-extraction")
        ):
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
        ("text-ranking", CLASSIFIER | {"id2label": dict.fromkeys("012")}),
        ("text2text-generation", {"architectures": ["BartForConditionalGeneration"]}),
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
    assert len(rows) == 120 and all(it["text"] and it["text_pair"] for it in rows)


@pytest.mark.parametrize(
    ("stated", "architecture", "task", "file"),
    [
        ("token-classification", "BertForTokenClassification", None, "sentences.txt"),
        ("question-answering", "BertForQuestionAnswering", None, "questions.csv"),
        ("translation", "T5ForConditionalGeneration", "text2text-generation", "sentences.txt"),
        (None, "T5ForConditionalGeneration", "text2text-generation", "sentences.txt"),
        (SPEECH, "Wav2Vec2ForCTC", None, "metadata.csv"),
        ("object-detection", "DetrForObjectDetection", None, None),
        ("image-segmentation", "SegformerForSemanticSegmentation", None, None),
    ],
)
def test_init_knows_each_task(hub, project, stated, architecture, task, file):
    hub.files["config.json"], hub.task = (
        json.dumps({"architectures": [architecture]}).encode(),
        stated,
    )
    project.run("init", "new.yaml", "--hub", "owner/net")
    written = load_recipe(project.folder / "new.yaml").recipe
    assert written.model.task == (task or stated) and written.targets["cpu"].precision is None
    assert (project.folder / "new-data" / file).exists() if file else written.data.source.pypi


def test_the_repository_shows_which_kind_of_speech_model_it_is(project):
    def fitted(architecture, **changes):
        folder = save(
            project.folder / f"{architecture}{len(changes)}", {"architectures": [architecture]}, {}
        )
        path = local(project, SPEECH)
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))
        return require_fit(load_recipe(path), files_in(folder)).recipe.model

    assert list(fitted("WhisperModel").all_methods) == ["encode", "decode"]
    assert fitted("HubertForCTC").all_methods["forward"].varying == [[1600, 240_000]]
    npu = {"npu": {"backend": "qnn", "soc": ["SM8550"], "sizes": [16_000]}}
    assert not fitted("HubertForCTC", targets=npu).has_a_driver
    del npu["npu"]["sizes"]
    assert list(fitted("WhisperModel", targets=npu).all_methods) == ["encode", "decode"]


@pytest.mark.parametrize("siblings", [None, ["config.json"]])
def test_a_listing_without_files_is_named(hub, project, siblings):
    hub.listing = {"siblings": siblings}
    assert "does not list a repository's" in project.run("lock", recipe(project), status=3).stderr
