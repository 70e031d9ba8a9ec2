"""Naming, nesting and storing what a model returns."""

import collections
import dataclasses
import json

import pytest
import torch
from transformers.modeling_outputs import BaseModelOutput

from toolchain.worker.core.errors import InputError
from toolchain.worker.core.trees import filled, leaves, load_tree, named_tensors, outline, save_tree

A, B = torch.zeros(2), torch.ones(2)
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Boxes:
    corners: object
    scores: object


@pytest.mark.parametrize(
    ("value", "names"),
    [
        (A, ["0"]),
        ((A, None, [B], ()), ["0", "1", "2.0"]),
        ({"z": A, 3: {"a": B}}, ["z", "3.a"]),
        (collections.UserDict(out=A), ["out"]),
        (Boxes(Pair(A, B), [B]), ["corners.left", "corners.right", "scores.0"]),
        (BaseModelOutput(A, attentions=(B,)), ["last_hidden_state", "attentions.0"]),
        ([A.max(0), A.shape], ["0.0", "0.1", "1.0"]),
    ],
)
def test_leaves_keep_their_names_and_order_in_a_file(tmp_path, value, names):
    save_tree(value, tmp_path / "tree")
    assert [name for name, _ in leaves(value)] == names
    assert repr(list(leaves(load_tree(tmp_path / "tree")))) == repr(list(leaves(value)))


def test_a_driver_reads_outputs_as_it_would_the_models_own():
    value = Boxes(Pair(A, B), [(B,)])
    nesting = json.loads(json.dumps(outline(value, lambda name, _: name)))
    again = filled(nesting, named_tensors(value).get)
    left, right = again.corners
    assert left is A and right is again["corners"].right is again[0][1] is B
    assert again.scores == [(B,)]
    with pytest.raises(AttributeError, match="the outputs are corners, scores, and none is labels"):
        _ = again.labels


def test_equal_tensors_come_back_as_one(tmp_path):
    save_tree([A, A.clone(), A.int()], tmp_path / "tree")
    first, second, integers = load_tree(tmp_path / "tree")
    assert first is second and integers.dtype == torch.int32


def test_what_cannot_be_stored_is_named(tmp_path):
    with pytest.raises(InputError, match="a result holds a set"):
        save_tree({"words": {"a"}}, tmp_path / "tree")
