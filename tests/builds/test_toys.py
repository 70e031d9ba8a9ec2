"""A backend is one description and one worker module. CONTRIBUTING.md describes just this."""

import dataclasses

import pytest

import ptebuild
from tests.project import FIXTURES, FP32
from toolchain.catalog.backends import BACKENDS
from toolchain.catalog.backends.description import Backend, Device, Precision

TOY = Backend(
    name="toy",
    worker=FIXTURES / "toy_backend.py",
    precisions=(
        Precision(name="rounded", kind="static", observer="min-max"),
        Precision(name="exact", kind="float"),
    ),
    ladder=("rounded", "exact"),
    devices=(
        Device(name="Abacus", lacks={"exact": "an abacus has no floats"}),
        Device(name="Slate"),
    ),
)


@pytest.fixture
def build(project, monkeypatch):
    monkeypatch.setitem(BACKENDS, "toy", TOY)
    monkeypatch.setenv("PTEBUILD_CACHE_DIR", str(project.cache))

    def build(targets, executor="native"):
        recipe = project.recipe(targets=targets, gates={"min_partitions": 0})
        return ptebuild.build(recipe, out=project.folder / "dist", executor=executor)

    return build


@pytest.mark.slow
def test_a_toy_backend_builds_climbs_and_verifies(build, project, docker_engine, monkeypatch):
    strict = {"precision": "auto", "gates": {"min_sqnr_db": 100}}
    targets = {
        "both": {"backend": "toy", "soc": ["Abacus", "Slate"]},
        "strict": {"backend": "toy", "soc": "Slate"} | strict,
    }
    result = build(targets, "docker")
    abacus, slate, climbed = result.manifest.artifacts
    assert (abacus.file, abacus.precision) == ("small-both-Abacus.pte", "rounded")
    assert 30 < abacus.sqnr_db < 100 and abacus.sha256 != slate.sha256
    assert (
        "quantized_decomposed::quantize_per_tensor.out" in abacus.pte["methods"][0]["cpu_kernels"]
    )
    assert [it.precision for it in climbed.rungs] == ["rounded", "exact"]
    assert project.stages_run().count("calibrate") == 1
    ptebuild.verify(result.folder)

    edited = project.folder / "toy_backend.py"
    edited.write_text(edited.read_text().replace("-128, 127", "-64, 63"))
    monkeypatch.setitem(BACKENDS, "toy", dataclasses.replace(TOY, worker=edited))
    (coarse,) = build({"both": {"backend": "toy", "soc": "Abacus"}}).manifest.artifacts
    assert coarse.sqnr_db < abacus.sqnr_db


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({}, r"a toy target needs `soc`, such as \[Abacus\]"),
        ({"soc": "SM8550"}, "unknown SoC 'SM8550'"),
        ({"soc": "Abacus", "precision": "exact"}, "an abacus has no floats"),
        ({"soc": "Slate", "precision": "int8"}, "unknown toy precision 'int8'"),
    ],
)
def test_a_recipe_is_checked_against_the_description(build, target, message):
    with pytest.raises(ptebuild.RecipeError, match=message):
        build({"it": {"backend": "toy"} | target})


@pytest.mark.slow
def test_a_backend_that_no_target_uses_is_not_imported(project):
    (project.folder / "nosy.py").write_text(
        "import sys\n"
        "def build(): raise KeyError([it for it in ('qnn', 'xnnpack', 'qualcomm')"
        " if any(f'backends.{it}.' in name for name in sys.modules)])"
    )
    project.recipe(model={"factory": "nosy.py:build"}, targets={"float": FP32})
    assert "KeyError: ['xnnpack']" in project.build(status=1).stderr
