"""The classes that `ptebuild android` writes, in a JVM, against the loader and `ptebuild run`."""

import json
import shutil
import subprocess

import pytest

from tests.builds.hub_recipes import in_python
from tests.phone.java import compile_kit
from tests.phone.programs import link_runner
from tests.project import FP32
from toolchain.recipe.load import load_recipe

pytestmark = pytest.mark.slow
DATA = "toolchain.worker.data"
SIDES = ("left", "top", "right", "bottom")


@pytest.fixture(scope="session")
def made(once):
    if not (shutil.which("javac") and shutil.which("g++")):
        pytest.skip("needs javac and g++")

    def prepare(project):
        in_python(project.folder, "kit_models.py", ".")
        link_runner(project.folder / "runner")

    return once("typed kit", prepare).folder


class Kit:
    def __init__(self, project, made, model, source, loader, args):
        self.project, self.made, self.source = project, made, made / source
        model = model | (
            {"factory": None, "hub": {"path": str(made / model["hub"])}} if "hub" in model else {}
        )
        data = {"source": {"path": str(self.source)}, "loader": loader, "args": args}
        self.recipe = project.recipe(
            model=model, data=data | {"calibration": 4}, targets={"one": FP32}
        )
        project.build("--jobs", "1")
        project.run("android", "dist/small", "--out", "app")
        compile_kit(project.folder)

    def java(self, kind, method, inputs):
        (self.project.folder / "inputs").write_bytes("\ue000".join(map(str, inputs)).encode())
        command = ["java", "-cp", "classes", "Typed", kind, method, self.made / "runner"]
        command += ["app/small-one.pte", "inputs"]
        said = subprocess.check_output(command, cwd=self.project.folder, text=True)
        return [*map(json.loads, said.splitlines())]

    def run(self, inputs):
        said = self.project.run("run", "dist/small", *inputs, "--json", "--executor", "native")
        return json.loads(said.stdout)

    def error_against(self, loader):
        recipe = load_recipe(self.recipe).recipe
        args, root = dict(recipe.data.args), self.source
        if recipe.model.hub:
            args |= {"repository": recipe.model.hub.path, "task": recipe.model.task}
        if root.is_file():
            root, args["glob"] = root.parent, root.name
        arguments = (f"{DATA}.{loader}", root, json.dumps(args))
        return float(in_python(self.project.folder, "kit_models.py", *arguments)[-1])


def assert_labels_agree(java, run, tolerance):
    for own, answer in zip(java, run, strict=True):
        assert [it["score"] for it in own] == sorted((it["score"] for it in own), reverse=True)
        scores = {(it["index"], it["name"]): it["score"] for it in own}
        for it in answer["labels"]:
            assert scores[it["class"], it["label"]] == pytest.approx(it["score"], abs=tolerance)


def assert_vectors_agree(java, run, tolerance):
    for own, answer in zip(java, run, strict=True):
        assert own == pytest.approx(answer["outputs"]["embedding"][0], abs=tolerance)


@pytest.mark.parametrize(
    "args",
    [{"resize": 29, "interpolation": "bicubic"}, {"resize": 20, "pixels": "uint8"}],
    ids=["cropped", "padded"],
)
def test_a_classifier_of_ones_own(project, made, args):
    model, photos = {"factory": "kit_models.py:classifier"}, sorted(made.glob("photos/*"))
    args = args | {"size": [24, 31], "normalize": "imagenet"}
    kit = Kit(
        project, made, model | {"task": "image-classification"}, "photos", "image-folder", args
    )
    assert_labels_agree(kit.java("ImageClassifier", "classify", photos), kit.run(photos), 1e-6)
    assert kit.error_against("image_folder:ImageFolder") == 0


@pytest.mark.parametrize("name", ["cropped", "stretched"])
def test_a_hub_models_processor_is_repeated(project, made, name):
    task = "image-classification" if name == "cropped" else "image-feature-extraction"
    kit = Kit(project, made, {"hub": name, "task": task}, "photos", "image-folder", {})
    run = kit.run(photos := sorted(made.glob("photos/*")))
    if name == "cropped":
        assert_labels_agree(kit.java("ImageClassifier", "classify", photos), run, 0.005)
    else:
        assert_vectors_agree(kit.java("ImageEmbedder", "embed", photos), run, 0.01)
    assert kit.error_against("hub_images:HubImages") < 2.01 / 127.5  # two steps of a byte


@pytest.mark.parametrize(
    ("factory", "args", "task", "fit"),
    [
        ("Boxes", {}, {"layout": "yolo", "objectness": False}, "letterbox"),
        ("Boxes", {"is_old": True}, {"layout": "yolo", "objectness": True}, "stretch"),
        ("Queries", {"shift": -2}, {"layout": "detr"}, "letterbox"),
        ("Queries", {"shift": 2}, {"layout": "detr"}, "stretch"),
    ],
)
def test_a_detectors_boxes(project, made, factory, args, task, fit):
    task = task | {"name": "object-detection"}
    model = {"factory": f"kit_models.py:{factory}", "args": args, "task": task}
    steps = {"size": [32, 48], "normalize": "none", "fit": fit}
    kit = Kit(project, made, model, "photos", "detection", steps)
    run = kit.run(photos := sorted(made.glob("photos/*")))
    assert sum(len(it["detections"]) for it in run) > 5
    for own, answer in zip(kit.java("Detector", "detect", photos), run, strict=True):
        for got, it in zip(own, answer["detections"], strict=True):
            assert (got["index"], got["name"]) == (it["class"], it["label"])
            assert got["score"] == pytest.approx(it["score"], abs=1e-6)
            assert [got[side] for side in SIDES] == pytest.approx(it["box"], abs=0.06)
    assert kit.error_against("detection:Detection") == 0


@pytest.mark.parametrize(
    ("name", "task"), [("classifier", "text-classification"), ("embedder", "feature-extraction")]
)
def test_a_text_is_tokenized_as_by_the_loader(project, made, name, task):
    kit = Kit(project, made, {"hub": name, "task": task}, "texts.jsonl", "text", {"tokens": 16})
    texts = [json.loads(it)["text"] for it in kit.source.read_text().splitlines()]
    if name == "classifier":
        assert_labels_agree(kit.java("TextClassifier", "classify", texts), kit.run(texts), 1e-6)
    else:
        assert_vectors_agree(kit.java("TextEmbedder", "embed", texts), kit.run(texts), 1e-6)
    assert kit.error_against("text:Text") == 0


def test_a_pair_is_cut_as_by_the_loader(project, made):
    model = {"hub": "ranker", "task": "text-ranking"}
    kit = Kit(project, made, model, "pairs.jsonl", "text", {"tokens": 16})
    pairs = [json.loads(it).values() for it in kit.source.read_text().splitlines()]
    first, *_ = kit.java("Ranker", "score", map("\ue001".join, pairs))
    assert first == pytest.approx(kit.run(pairs[0])[0]["score"], abs=1e-6)
    assert kit.error_against("text:Text") == 0
