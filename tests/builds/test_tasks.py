"""Taggers, readers, rerankers, T5, CTC and more: built, checked against transformers, and run."""

import json
import shutil

import pytest

from tests.builds.hub_recipes import EIGHT, TEXTS, in_python, loaded_as_the_manual_says
from tests.project import FP32, NPU

SPEECH, WIDE = "automatic-speech-recognition", NPU | {"precision": "16a8w"}
TEXT, PAIR, PHOTO = ["w5 w9 w70"], ["w5 w9", "w31 w12 w100"], ["photos/cat/0.png"]
pytestmark = pytest.mark.slow


def answers(project, tiny, inputs):
    """From a copy of the output, with the model and the data gone."""
    given = [tiny / it if (tiny / it).exists() else it for it in inputs]
    output = shutil.copytree(project.folder / "dist/small", project.folder / "elsewhere")
    shutil.rmtree(project.cache / "places")
    return json.loads(project.run("run", output, *given, "--json", "--executor", "native").stdout)


@pytest.mark.parametrize(
    ("name", "task", "target", "metric", "inputs", "key"),
    [
        ("bert-tagger", "token-classification", EIGHT, "entities_as_float", TEXT, "entities"),
        ("bert-reader", "question-answering", WIDE, "answers_as_float", PAIR, "answer"),
        ("bert-reranker", "text-ranking", FP32, "rank_correlation", PAIR, "score"),
        ("t5", "text2text-generation", EIGHT, "chrf_against_float", TEXT, "text"),
        ("hubert", SPEECH, FP32, "word_accuracy", ["clips/0.wav"], "text"),
        ("yolos", "object-detection", EIGHT, None, PHOTO, "detections"),
        ("segformer", "image-segmentation", FP32, None, PHOTO, "regions"),
    ],
)
def test_a_tasks_file_does_what_transformers_does(
    project, hub_recipe, tiny, name, task, target, metric, inputs, key
):
    hub_recipe(name, task, target, evaluation=4)
    project.build()
    artifact, output = project.artifacts()["one"], project.folder / "dist/small"
    check = "ctc" if task == SPEECH else task
    figure = in_python(
        project.folder, "hub_checks.py", check, tiny / name, output / artifact["file"]
    )
    assert float(figure[-1]) > 25 and artifact["evaluation"]["pte"]["gated"] == metric
    assert json.loads((output / "interface.json").read_text())["task"] == task
    (answer,) = answers(project, tiny, inputs)
    assert key in answer and bool(answer["picture"]) == (inputs is PHOTO)


@pytest.mark.parametrize(
    ("name", "task", "inputs", "key"),
    [
        ("vit", "image-classification", PHOTO, "labels"),
        ("bert", "feature-extraction", TEXT, "outputs"),
        ("llama", "text-generation", ["w5 w9 " * 10], "text"),
        ("whisper", SPEECH, ["clips/0.wav"], "text"),
    ],
)
def test_the_earlier_tasks_run_too(project, hub_recipe, tiny, name, task, inputs, key):
    hub_recipe(name, task, FP32, evaluation=0, calibration=1)
    project.build()
    assert key in answers(project, tiny, inputs)[0]
    assert loaded_as_the_manual_says(project, "dist/small")[-1] in ("forward", "decode", "encode")


def test_a_tagger_of_the_users_own(project, tiny):
    (project.folder / "data/tags.names").write_text("O\nB-ODD\n")
    rows = (
        f"w{it} w{it + 3} w{2 * it},{'O B-ODD O' if it % 2 == 0 else 'B-ODD O O'}"
        for it in range(40)
    )
    (project.folder / "data/rows.csv").write_text("\n".join(["tokens,tags", *rows]))
    (project.folder / "data/note.txt").unlink()
    data = {"loader": "text", "args": TEXTS["args"] | {"classes": "tags.names"}, "evaluation": 30}
    data["files"] = {"tokenizer": {"path": str(tiny / "bert")}}
    model = {"factory": "task_nets.py:OddWords", "task": "token-classification"}
    project.recipe(model=model, data=data, targets={"one": {"backend": "xnnpack"}})
    project.build()
    assert project.artifacts()["one"]["evaluation"]["pte"]["metrics"]["entity_f1"] == 100
    (answer,) = answers(project, tiny, ["w2 w7 w4"])
    assert [(it["label"], it["text"]) for it in answer["entities"]] == [("ODD", "w7")]


@pytest.mark.parametrize(
    "name", ["detr-resnet-50", "ms-marco-minilm-l6-v2", "all-minilm-l6-v2", "silero-vad"]
)
def test_a_shipped_recipe_meets_its_gates_and_loads(project, name):
    project.run("build", name, "--locked", "--executor", "native", "--target", "cpu")
    assert {"forward", "listen"} & {*loaded_as_the_manual_says(project, f"dist/{name}")}
