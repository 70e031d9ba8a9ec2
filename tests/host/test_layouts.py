"""Packages as people lay them out: the host collects the files, and the worker imports the copy."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.project import SMALL
from toolchain.output.resolved import recipe_folder
from toolchain.recipe.code import collect_code
from toolchain.recipe.load import load_recipe
from toolchain.recipe.lock import Lock, read_lock
from toolchain.recipe.shipped import RECIPES

RELATIVE = "from .parts import ANSWER\ndef build(): return ANSWER"
PARTS = "ANSWER = 42"
LAYOUTS = {
    "an __init__ that imports the model": (
        "pkg/model.py:build",
        {
            "pkg/__init__.py": "from .model import build",
            "pkg/model.py": RELATIVE,
            "pkg/parts.py": PARTS,
        },
    ),
    "the same with absolute imports": (
        "pkg/model.py:build",
        {
            "pkg/__init__.py": "from pkg.model import build",
            "pkg/model.py": RELATIVE.replace(".parts", "pkg.parts"),
            "pkg/parts.py": PARTS,
        },
    ),
    "a module named as its package": (
        "unet/unet.py:build",
        {"unet/unet.py": RELATIVE, "unet/parts.py": PARTS},
    ),
    "the same, with an __init__": (
        "unet/unet.py:build",
        {
            "unet/__init__.py": "from .unet import *",
            "unet/unet.py": RELATIVE,
            "unet/parts.py": PARTS,
        },
    ),
    "the __init__ itself": (
        "pkg/__init__.py:build",
        {"pkg/__init__.py": RELATIVE, "pkg/parts.py": PARTS},
    ),
    "a package named as a library": (
        "json/model.py:build",
        {"json/model.py": RELATIVE, "json/parts.py": PARTS},
    ),
    "two levels, a star and a computed import": (
        "a/b/model.py:build",
        {
            "a/b/model.py": "from ..more import *\ndef build(): return inner.parts.ANSWER",
            "a/more/__init__.py": "__all__ = ['inner']",
            "a/more/inner.py": "import importlib\nparts = importlib.import_module('parts')",
            "parts.py": PARTS,
        },
    ),
    "a script beside its modules": (
        "unet/train.py:build",
        {
            "unet/__init__.py": "import what_only_training_needs",
            "unet/train.py": RELATIVE.replace(".parts", "unet"),
            "unet/unet.py": PARTS,
        },
    ),
    "a file that uses ../src": (
        "model.py:build",
        {"model.py": RELATIVE.replace(".parts", "lib.parts"), "../src/lib/parts.py": PARTS},
    ),
    "a module in ../src": (
        "lib.model:build",
        {
            "../src/lib/__init__.py": "",
            "../src/lib/model.py": RELATIVE,
            "../src/lib/parts.py": PARTS,
        },
    ),
    "a file in ../src": (
        "../src/lib/model.py:build",
        {
            "../src/lib/__init__.py": "",
            "../src/lib/model.py": RELATIVE,
            "../src/lib/parts.py": PARTS,
        },
    ),
}
IMPORT = """
import json, pathlib, sys
from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.core.user_code import find
print(find(json.loads(sys.argv[1]), WorkFolder(pathlib.Path(sys.argv[2])))())
"""


def answer(recipe, work):
    code = collect_code(load_recipe(recipe))["model", "factory"]
    code.write_into(work / code.for_a_job["folder"])
    command = [sys.executable, "-c", IMPORT, json.dumps(code.for_a_job), work]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_imports_from_the_project_and_from_the_output(tmp_path, layout):
    (factory, files), export = LAYOUTS[layout], tmp_path / "export"
    (tmp_path / "src").mkdir()
    (tmp_path / "src/unrelated.py").write_text("")
    export.mkdir()
    for name, text in files.items():
        (export / name).resolve().parent.mkdir(parents=True, exist_ok=True)
        (export / name).write_text(text)
    values = SMALL | {"model": {"factory": factory}, "python_path": ["../src"]}
    values["data"] = {"source": {"pypi": "foolbox==3.3.4"}, "loader": "tensors"}
    (export / "net.yaml").write_text(yaml.safe_dump(values))
    assert answer(export / "net.yaml", tmp_path / "work") == "42"

    loaded, lock = load_recipe(export / "net.yaml"), read_lock(RECIPES / "resnet18.lock", Lock)
    recorded = recipe_folder(loaded.recipe, lock, collect_code(loaded))
    assert not any("unrelated" in name for name in recorded)
    for name, content in recorded.items():
        (tmp_path / "stranger/recipe" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "stranger/recipe" / name).write_bytes(content)
    assert answer(tmp_path / "stranger/recipe/net.yaml", tmp_path / "other") == "42"
