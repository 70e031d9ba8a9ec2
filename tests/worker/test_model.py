"""Users' models and weights, in the forms that they come in."""

import argparse
import collections
import os

import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

from tests.fixtures.nets import Small
from tests.worker.lowering import method, methods_of, model_of
from toolchain.protocol.signatures import FORWARD
from toolchain.worker.core.errors import InputError
from toolchain.worker.models.checkpoints import load_weights


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


SAVERS = {
    "safetensors": save_file,
    "pth": torch.save,
    "legacy": lambda state, file: torch.save(state, file, _use_new_zipfile_serialization=False),
    "checkpoint": lambda state, file: torch.save(
        {"epoch": 3, "args": argparse.Namespace(), "state_dict": prefixed("module.", state)}, file
    ),
    "compiled": lambda state, file: torch.save(
        {"model": prefixed("module._orig_mod.", state)}, file
    ),
}


@pytest.mark.parametrize("form", SAVERS)
def test_weights_load_through_their_wrappers(tmp_path, form):
    trained, fresh = Small(), Small()
    SAVERS[form](trained.state_dict(), tmp_path / "weights")
    assert load_weights(fresh, tmp_path / "weights") == []
    torch.testing.assert_close(fresh.state_dict(), trained.state_dict(), atol=0, rtol=0)


def test_tied_weights_need_one_name(tmp_path):
    def tied():
        layer = nn.Linear(2, 2)
        return nn.Sequential(layer, layer)

    trained, fresh = tied(), tied()
    save_model(trained, tmp_path / "weights")
    load_weights(fresh, tmp_path / "weights")
    assert torch.equal(fresh[1].weight, trained[1].weight)


def test_missing_and_misshapen_keys_are_named(tmp_path):
    state = Small().state_dict()
    state["fc.weight"] = state.pop("head.weight")
    torch.save(state, tmp_path / "weights")
    with pytest.raises(InputError, match=r"head\.weight.*instead: fc\.weight"):
        load_weights(Small(), tmp_path / "weights")
    torch.save(Small(classes=3).state_dict(), tmp_path / "weights")
    with pytest.raises(InputError, match=r"head\.weight is \[3, 16\], not \[10, 16\]"):
        load_weights(Small(), tmp_path / "weights")


def test_pickled_code_does_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Payload()}, tmp_path / "weights")
    with pytest.raises(InputError, match="runs no pickled code"):
        load_weights(Small(), tmp_path / "weights")
    assert not (tmp_path / "ran").exists()


def exported(factory=None, outputs=None, file=None):
    image = torch.randn(1, 3, 16, 16)
    methods = {FORWARD: method(outputs=outputs)}
    model = model_of(f"{__name__}:{factory}", exported=file, methods=methods)
    return methods_of({"seed": 0, "model": model}, {FORWARD: (image,)})[FORWARD], image


def left_in_training():
    torch.manual_seed(0)
    return nn.Sequential(Small(), nn.Dropout()).train().to(memory_format=torch.channels_last)


def test_a_model_left_in_training_mode_gives_its_eval_result(tmp_path):
    result, image = exported("left_in_training")
    torch.testing.assert_close(result.module(image)[0], left_in_training().eval()(image))


def test_a_pt2_is_taken_unless_it_was_exported_in_training_mode(tmp_path):
    model, file = left_in_training(), tmp_path / "model"
    for is_training in (False, True):
        program = torch.export.export(model.train(is_training), (torch.randn(1, 3, 16, 16),))
        with file.open("wb") as stream:
            torch.export.save(program, stream)
        if is_training:
            with pytest.raises(InputError, match="exported in training mode"):
                exported(file=file)
        else:
            result, image = exported(file=file)
            torch.testing.assert_close(result.module(image)[0], model(image))


class Nested(nn.Module):
    def forward(self, image):
        pair = collections.namedtuple("Pair", "left right")(image + 1, image + 2)
        return {"pair": pair, "nothing": None, "list": [image + 3]}


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        (None, {"pair.left": 1, "pair.right": 2, "list.0": 3}),
        (["list", "pair.left"], {"list.0": 3, "pair.left": 1}),
        (["1"], {"pair.right": 2}),
    ],
)
def test_outputs_are_named_and_chosen(tmp_path, outputs, expected):
    result, image = exported("Nested", outputs)
    added = [round(float((output - image).mean())) for output in result.module(image)]
    assert list(zip(result.outputs, added, strict=True)) == list(expected.items())
