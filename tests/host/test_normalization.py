"""An image loader's `normalize` comes from the recipe or from the weights, and is never guessed."""

import json
import shutil
import struct

import pytest
import yaml

from tests.host.fault_server import sha256
from tests.host.stand_in_hub import COMMIT
from toolchain.errors import UsageError
from toolchain.output.resolved import recipe_folder
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.locking import current_lock
from toolchain.progress import Progress
from toolchain.recipe.load import load_recipe
from toolchain.store.cache import Cache
from toolchain.store.sources import SourceStore

OWN = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
NONE = {"mean": [0, 0, 0], "std": [1, 1, 1]}
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
PROCESSOR = {"image_mean": OWN["mean"], "image_std": OWN["std"]}
FOLDER, FILE = {"path": "net"}, {"path": "net/model.safetensors"}


def checkpoint(**metadata):
    header = json.dumps({"__metadata__": metadata}).encode()
    return struct.pack("<Q", len(header)) + header


def save(project, settings=(), name="model.safetensors", **metadata):
    (folder := project.folder / "net").mkdir(exist_ok=True)
    (folder / name).write_bytes(checkpoint(**metadata))
    for file, content in dict(settings).items():
        (folder / file).write_text(json.dumps(content))
    return folder


def recorded(project, weights, loader="image-folder", locked=False, offline=False, **args):
    """The `normalize` that an output's recipe would state."""
    data = {"loader": loader, "args": {"size": 8} | args}
    loaded = load_recipe(project.recipe(model={"weights": weights}, data=data))
    store = SourceStore(Cache(project.cache), Progress(), offline)
    inputs = Inputs(loaded.recipe, current_lock(loaded, store, locked=locked), {}, {}, store)
    text = recipe_folder(inputs.recipe, inputs.lock, {})["small.yaml"]
    return yaml.safe_load(text)["data"]["args"]["normalize"]


@pytest.mark.parametrize("loader", ["image-folder", "voc-segmentation"])
@pytest.mark.parametrize("args", [{}, {"normalize": None}])
def test_without_weights_the_recipe_has_to_say_it(project, loader, args):
    with pytest.raises(UsageError, match=r"data\.args: (.*\n)+  normalize: imagenet\n"):
        load_recipe(project.recipe(data={"loader": loader, "args": {"size": 8} | args}))


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({"config.json": {"pretrained_cfg": OWN}}, OWN),
        ({"config.json": {}, "preprocessor_config.json": PROCESSOR}, OWN),
        ({"processor_config.json": {"image_processor": PROCESSOR}}, OWN),
        ({"open_clip_config.json": {"preprocess_cfg": OWN}}, OWN),
        ({"preprocessor_config.json": PROCESSOR | {"do_normalize": False}}, NONE),
        (
            {"preprocessor_config.json": {"image_mean": 51, "image_std": 255, "do_rescale": False}},
            {"mean": [0.2] * 3, "std": [1] * 3},
        ),
    ],
)
def test_the_settings_with_the_weights_say_it(project, settings, wanted):
    save(project, settings)
    assert recorded(project, FOLDER) == wanted


def test_weights_may_be_a_file_a_link_or_an_archive(project):
    folder = save(project, {"config.json": OWN})
    shutil.make_archive(project.folder / "packed", "zip", project.folder, "net")
    assert recorded(project, FILE) == recorded(project, {"path": "packed.zip"}) == OWN
    blob = (folder / "model.safetensors").rename(project.folder / "blob")
    (folder / "model.safetensors").symlink_to(blob)
    assert recorded(project, FILE, "voc-segmentation") == OWN


@pytest.mark.parametrize("form", ["[{}]", "({})", "{}"])
def test_a_checkpoints_own_metadata_says_it(project, form):
    save(project, mean=form.format("0.1, 0.2, 0.3"), std=form.format("0.4,0.5,0.6"), format="pt")
    assert recorded(project, FILE) == OWN


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({}, "model.safetensors"),
        ({"config.json": OWN}, "fine-tuned.safetensors"),
        ({"config.json": OWN, "open_clip_config.json": IMAGENET}, "model.safetensors"),
        ({"config.json": {"mean": [104, 117, 124], "std": [1, 1, 1]}}, "model.safetensors"),
        ({"config.json": {"mean": ["a"], "std": None}}, "model.safetensors"),
        ({"config.json": PROCESSOR | {"do_flip_channel_order": True}}, "model.safetensors"),
    ],
)
def test_what_is_unclear_is_refused_and_the_recipe_can_settle_it(project, settings, name):
    save(project, settings, name)
    with pytest.raises(UsageError, match="normalize: imagenet"):
        recorded(project, {"path": f"net/{name}"})
    assert not (project.folder / "small.lock").exists()
    assert recorded(project, {"path": f"net/{name}"}, normalize="none") == NONE


def test_check_refuses_it_too(project):
    save(project)
    project.recipe(model={"weights": FILE}, data={"loader": "image-folder", "args": {"size": 8}})
    assert "normalize: imagenet" in project.run("check", "small.yaml", status=2).stderr


def test_the_lock_follows_the_settings_and_the_recipe_comes_first(project):
    save(project, {"config.json": OWN})
    assert recorded(project, FILE, normalize="none") == NONE
    assert recorded(project, FILE) == recorded(project, FILE, locked=True) == OWN
    assert recorded(project, FILE, locked=True, normalize="none") == NONE
    save(project, {"config.json": IMAGENET})
    with pytest.raises(UsageError, match="is stale"):
        recorded(project, FILE, locked=True)
    assert recorded(project, FILE) == IMAGENET


def test_torchvisions_weights_are_known_by_their_hash(project):
    published = load_recipe("deeplabv3-voc").recipe.model.weights.model_dump(exclude_none=True)
    assert recorded(project, published, offline=True) == IMAGENET


def test_the_hub_is_asked_once(hub, project):
    hub.files = {"config.json": json.dumps({"pretrained_cfg": OWN}).encode()}
    url = f"https://huggingface.co/owner/net/resolve/{COMMIT}/model.safetensors"
    weights = {"url": url, "sha256": sha256(checkpoint())}
    assert recorded(project, weights) == OWN
    hub.files = {"model.safetensors": checkpoint()}
    (project.folder / "data/more.txt").write_text("This makes the lock stale.")
    assert recorded(project, weights, offline=True) == OWN
    (project.folder / "small.lock").unlink()
    with pytest.raises(UsageError, match="do not say"):
        recorded(project, weights)
