"""The shipped recipes' samples are public, and a user's own do not become so through them."""

import pytest

from toolchain.recipe.load import load_recipe
from toolchain.recipe.shipped import shipped_recipes


def test_the_shipped_recipes_show_their_samples():
    assert {load_recipe(name).recipe.data.private for name in shipped_recipes()} == {False}


@pytest.mark.parametrize(
    ("base", "own", "private"),
    [
        ("{}", "{source: {path: photos}}", None),
        ("{}", "{files: {labels: {path: labels.csv}}}", None),
        ("{}", "{source: {path: photos}, private: false}", False),
        ("{}", "{calibration: 4}", False),
        ("{private: true}", "{source: {path: photos}}", True),
    ],
)
def test_other_data_does_not_inherit_being_public(tmp_path, base, own, private):
    (tmp_path / "base.yaml").write_text(f"extends: resnet18\ndata: {base}")
    (tmp_path / "own.yaml").write_text(f"extends: base.yaml\ndata: {own}")
    assert load_recipe(tmp_path / "own.yaml").recipe.data.private is private


def test_init_writes_a_recipe_that_shows_no_sample(project):
    project.run("init")
    assert load_recipe(project.folder / "recipe.yaml").recipe.data.private is None
