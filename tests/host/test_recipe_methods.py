"""What `check` says about methods, constants and sizes, and the gates that count by method."""

import pytest

from tests.host.records import artifact
from tests.project import CPU, NPU
from toolchain.errors import RecipeError
from toolchain.judge.gates import judge
from toolchain.output.manifest import Artifact
from toolchain.recipe.load import load_recipe
from toolchain.recipe.methods import Method
from toolchain.recipe.targets import Gates

DRIVEN = {"driver": "nets.py:drive"}
VARYING = {"methods": {"forward": {"inputs": ["ids"], "dynamic": {"ids": {1: [2, 64]}}}}}


@pytest.mark.parametrize(
    ("model", "target", "expected"),
    [
        ({"methods": {"step": {}}}, CPU, "add a `model.driver`"),
        (VARYING, NPU, "qnn takes fixed shapes, and forward has a dynamic axis. List `sizes`"),
        (VARYING, NPU | {"sizes": [16, 128]}, "128 is outside [2, 64]"),
        (VARYING, NPU | {"sizes": {"step": [4]}}, "step has no dynamic axis"),
        ({}, NPU | {"sizes": [16]}, "forward has no dynamic axis"),
        (VARYING | {"constants": {"forward_4": 1}}, NPU | {"sizes": 4}, "forward_4 already"),
        ({}, CPU | {"share_weights": True}, "stores weights once anyway"),
        ({"methods": {"forward": {"inputs": ["a", "a"]}}}, CPU, "named twice"),
        ({"methods": {"forward": {"inputs": ["ids"], "dynamic": {"id": {}}}}}, CPU, "mean 'ids'"),
        ({"methods": {"forward": {"dynamic": {"a": {1: [9, 3]}}}}}, CPU, "[least, most]"),
        ({"methods": {"forward": {"dynamic": {"a": {"time": [1, 3]}}}}}, CPU, "not an axis"),
        ({"methods": {"forward": {"input": []}}}, CPU, "did you mean 'inputs'"),
        (DRIVEN | {"methods": {"step": {}}, "outputs": ["0"]}, CPU, "move this under its method"),
        ({"constants": {"forward": 1}}, CPU, "a method has this name"),
        ({"constants": {"get": {"a": 1}}}, CPU, "a constant is a number"),
        ({"constants": {"get": 2**63}}, CPU, "64 bits"),
    ],
)
def test_a_mistake_is_named_with_its_line(project, model, target, expected):
    with pytest.raises(RecipeError, match=r"small\.yaml:\d+: ") as raised:
        load_recipe(project.recipe(model=model, targets={"one": target}))
    assert expected in str(raised.value)


def test_constants_keep_their_types(project):
    constants = {"count": 3, "ratio": 0.5, "flag": True, "text": "3", "ids": [1, 2]}
    found = load_recipe(project.recipe(model={"constants": constants})).recipe.model.constants
    assert repr(found) == repr(constants)


def test_partitions_are_counted_for_each_method_with_layers():
    values = artifact(evaluation=None, partitions=3)
    (in_file,) = values["pte"]["methods"]
    counts = {"encode": 3, "step": 0, "reset": 0}
    values["pte"]["methods"] = [
        in_file | {"name": name, "delegates": in_file["delegates"] * count}
        for name, count in counts.items()
    ]
    empty = {"inputs": [], "outputs": [], "dynamic": {}, "state": []}
    values["methods"] = [empty | {"name": it, "has_layers": it != "reset"} for it in counts]
    least, most = judge(Artifact(**values), Gates(max_partitions=2), None)
    assert not least.passed and "nothing was delegated in step" in least.detail
    assert not most.passed and "3 delegated in encode" in most.detail


def test_a_bare_name_has_the_defaults_and_null_removes_a_method(project):
    base = project.recipe(model=DRIVEN | {"methods": {"reset": {}}})
    (own := base.with_name("own.yaml")).write_text(
        "extends: small.yaml\nmodel:\n  methods:\n    step:\n    finish:\n    reset: null\n"
    )
    assert load_recipe(own).recipe.model.methods == {"step": Method(), "finish": Method()}
