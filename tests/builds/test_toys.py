"""A pass, a task, a metric or a backend is one module and one line in a table.

A copy of ptebuild gets a toy of each, in just the way that CONTRIBUTING.md shows.
"""

import json
import re
import shutil

import pytest

from tests.docs import ROOT, blocks
from tests.project import FP32

# Each toy's place in the worker, its table in the catalog, and the text that its line follows.
TOYS = {
    "toy_pass": ("passes", "backends/xnnpack.py", "passes=("),
    "toy_task": ("tasks", "tasks.py", "for task in ("),
    "toy_metric": ("metrics", "metrics.py", "for metric in ("),
    "toy_backend": ("backends", "backends/__init__.py", "for backend in ("),
}
IMPORTS = (
    "from toolchain.catalog.backends.description import Precision\n"
    "from toolchain.catalog.passes import Pass\n"
)


@pytest.fixture
def with_toys(project, tmp_path):
    copy = shutil.copytree(ROOT / "toolchain", tmp_path / "copy/toolchain")
    (copy.parent / "images").symlink_to(ROOT / "images")
    lines = blocks(ROOT / "CONTRIBUTING.md", "text")
    for (name, (folder, table, start)), line in zip(TOYS.items(), lines, strict=True):
        shutil.copy(ROOT / f"tests/toys/{name}.py", copy / "worker" / folder)
        file = copy / "catalog" / table
        file.write_text(IMPORTS + file.read_text().replace(start, f"{start}{line}"))
    project.variables["PYTHONPATH"] = str(copy.parent)
    return project


def test_a_toy_of_each_kind_works_in_one_build(with_toys):
    targets = {
        "whole": FP32 | {"input_share": 100},
        "clipped": FP32 | {"input_share": 0.1, "gates": {"min_sqnr_db": 0}},
        "toy": {"backend": "toy", "gates": {"min_partitions": 0}},
    }
    with_toys.recipe(model={"task": "naming"}, targets=targets)
    with_toys.build()
    whole, clipped, toy = with_toys.artifacts().values()
    assert whole["sqnr_db"] > 100 > 40 > clipped["sqnr_db"]
    assert [it["repair"] for it in clipped["repairs"]] == ["toy"]
    file = with_toys.folder / f"dist/small/plans/{clipped['stages']['plan'][:16]}.json"
    first = json.loads(file.read_text())["passes"][0]
    assert first["options"] == {"input_share": 0.1} and 1 < first["found"] < 6
    assert toy["evaluation"]["pte"]["metrics"] == {"letters": 3}
    assert toy["precision"] == "rounded" and 30 < toy["sqnr_db"] < 100
    kernels = toy["pte"]["methods"][0]["cpu_kernels"]
    assert "quantized_decomposed::quantize_per_tensor.out" in kernels


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"backend": "toy", "soc": "SM8550"}, "only a qnn target has a `soc`"),
        ({"backend": "toy", "precision": "int8"}, "unknown toy precision 'int8'"),
        ({"backend": "toy", "embeddings": "int8"}, "toy cannot quantize embeddings apart"),
        (FP32 | {"input_share": "most"}, "input_share.*number"),
    ],
)
def test_a_recipe_is_checked_against_the_tables(with_toys, target, message):
    with_toys.recipe(targets={"it": target})
    assert re.search(message, with_toys.run("check", "small.yaml", status=2).stderr)


@pytest.mark.slow
def test_a_backend_that_no_target_uses_is_not_imported(project):
    (project.folder / "nosy.py").write_text(
        "import sys\n"
        "def build(): raise KeyError([it for it in ('qnn', 'xnnpack', 'qualcomm')"
        " if any(f'worker.backends.{it}.' in name or f'torch.backends.{it}.' in name"
        " for name in sys.modules)])"
    )
    project.recipe(model={"factory": "nosy.py:build"}, targets={"float": FP32})
    assert "KeyError: ['xnnpack']" in project.build(status=1).stderr
