"""What a recipe may say of its task, and what that brings with it."""

import pytest
import yaml

from tests.project import SMALL
from toolchain.errors import RecipeError
from toolchain.recipe.load import load_recipe, merge

DETECTOR = {"name": "object-detection", "layout": "yolo"}
PHOTOS = {"loader": "detection", "args": {"size": 64, "normalize": "none"}}


def loaded(tmp_path, task, **changes):
    (file := tmp_path / "net.yaml").write_text(
        yaml.safe_dump(merge(SMALL, {"model": {"task": task}} | changes))
    )
    return load_recipe(file).recipe


@pytest.mark.parametrize(
    ("task", "changes", "message"),
    [
        ("object-detection", {}, "say how the outputs hold the boxes"),
        (DETECTOR | {"layout": "yollo"}, {}, "model.task.layout: unknown layout.*yolo"),
        (DETECTOR | {"decode": "nets.py:boxes"}, {}, "keep one"),
        (DETECTOR | {"layout": "detr", "objectness": True}, {}, "needs `layout: yolo`"),
        ({"name": "text-ranking", "layout": "yolo"}, {}, "text-ranking has no layouts"),
        (None, {"data": PHOTOS}, "needs the task object-detection"),
        (DETECTOR, {"data": PHOTOS | {"args": {"size": 64}}}, "normalized"),
        (None, {"gates": {"min_agreement": 90}}, "this gate is for the task object-detection"),
        ("text-ranking", {"data": {"loader": "text"}}, r"data\.files\.tokenizer"),
        ("text2text-generation", {}, "`data.metric` such as chrf"),
    ],
)
def test_a_task_that_cannot_work_is_refused(tmp_path, task, changes, message):
    with pytest.raises(RecipeError, match=message):
        loaded(tmp_path, task, **changes)


def test_a_task_brings_its_packages(tmp_path):
    def packages(task, **data):
        return {
            it.partition("=")[0] for it in loaded(tmp_path, task, data=data).full_toolchain.packages
        }

    assert packages(DETECTOR, **PHOTOS) == {"pycocotools"}
    assert packages("semantic-segmentation") == packages("token-classification") == set()
    files = {"tokenizer": {"path": "words"}}
    assert "transformers" in packages("token-classification", loader="text", files=files)
