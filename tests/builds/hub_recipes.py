"""What the recipes for the tiny Hub repositories are made of."""

import subprocess

from tests.docs import ROOT, blocks
from tests.in_environment import locked_environment

EIGHT = {"backend": "xnnpack", "precision": "8da8w", "embeddings": "int8"}
FOUR = {"backend": "xnnpack", "precision": "8da4w", "embeddings": "int4"}
TEXTS = {"source": "texts", "loader": "text", "args": {"tokens": 16}}
PHOTOS = {"source": "photos", "loader": "image-folder"}
DATA = {
    "text-classification": TEXTS,
    "feature-extraction": TEXTS,
    "image-classification": PHOTOS,
    "image-feature-extraction": PHOTOS,
    "image-segmentation": PHOTOS,
    "object-detection": {"source": "photos", "loader": "detection"},
    "text-ranking": TEXTS | {"source": "pairs.csv"},
    "question-answering": TEXTS | {"source": "questions.csv"},
    "token-classification": TEXTS | {"args": {"tokens": 16, "ignore_columns": "label"}},
    "text-generation": TEXTS,
    "text2text-generation": TEXTS,
    "automatic-speech-recognition": {"source": "clips", "loader": "audio-folder"},
}


def in_python(folder, *arguments):
    with locked_environment("distilbert-sst2") as (python, variables, _):
        command = [*python, *map(str, arguments)]
        return subprocess.check_output(command, cwd=folder, env=variables, text=True).splitlines()


def taught_chats(project, **data):
    """A recipe for both backends, of a model that knows a few chats by heart."""
    in_python(project.folder, ROOT / "tests/phone/chat_repository.py", ".")
    model = {"factory": None, "hub": {"path": "model"}, "task": "text-generation"}
    model["args"] = {"context": 96, "chunk": 8}
    data |= {"source": {"path": "chats.jsonl"}, "loader": "text"}
    npu = {"backend": "qnn", "soc": ["SM8650"], "precision": "16a8w"}
    project.recipe(model=model, data=data, targets={"npu": npu, "cpu": EIGHT})


def loaded_as_the_manual_says(project, output):
    """The methods that its Python could call."""
    (script,) = blocks(ROOT / "docs/how-to/run.md", "python")
    return [it.split()[0] for it in in_python(project.folder, "-c", script, output) if " [" in it]
