"""The default budget and the search for a plan, judged on the files."""

import json
import shutil

import pytest

from tests.builds.hub_recipes import in_python
from tests.project import CPU

EXP_LOG = ["aten.exp.default", "aten.log.default"]
RECIPE = {
    "model": {"factory": "search_nets.py:OnAPedestal"},
    "data": {"calibration": 12, "evaluation": 8},
    "targets": {
        "npu": {"backend": "qnn", "soc": ["SM8550", "SM8650"]},
        "cpu": {"backend": "xnnpack"},
    },
}


@pytest.fixture(scope="module")
def searched(once):
    def prepare(project):
        project.recipe(**RECIPE)
        project.build("--jobs", "2")

    return once("searched", prepare)


def test_with_no_option_only_the_layers_that_need_it_get_more_bits(searched):
    artifacts = searched.artifacts()
    for it in artifacts.values():
        (budget,) = (gate for gate in it["gates"] if gate["is_budget"])
        assert (budget["gate"], budget["passed"]) == ("min_sqnr_db", True)
        assert it["precision"] in ("8a8w", "int8") and 0 < it["wide_share"] < 25
        assert it["search"]["trials"][0]["share"] > 10 and it["partitions"] == 1
    assert searched.stages_run().count("plan") == 2
    files = [f"dist/small/{artifacts[it]['file']}" for it in ("npu:SM8550", "cpu")]
    printed = in_python(searched.folder, "search_nets.py", "OnAPedestal", "{}", *files)
    assert min(json.loads(printed[-1])) > 20
    assert (searched.folder / "dist/small/report.html").read_text().count("<svg") == 9


@pytest.mark.slow
def test_a_rebuild_from_the_shipped_plan_searches_nothing(searched):
    done = searched.run("verify", "dist/small", "--rebuild", "--from-plan", "--executor", "native")
    assert done.stdout.count("identical") == 3
    assert "lower cpu" in done.stderr and "plan cpu" not in done.stderr


@pytest.mark.slow
def test_one_job_finds_the_same_plans_and_bytes(searched, project):
    shutil.copy(searched.folder / "small.yaml", project.folder)
    project.build("--jobs", "1")
    assert project.manifest() | {"run": None} == searched.manifest() | {"run": None}


@pytest.mark.slow
def test_a_stated_precision_stays_and_is_held_to_the_budget_unless_a_gate_replaces_it(project):
    model = {"factory": "search_nets.py:Uneven", "args": {"times": 150}}
    targets = {"held": CPU | {"search_trials": 0}, "free": CPU | {"gates": {"min_sqnr_db": 7}}}
    project.recipe(model=model, targets=targets)
    said = project.build(status=4).stderr
    held, free = project.artifacts("small.failed").values()
    assert [it["gate"] for it in held["gates"] if not it["passed"]] == ["min_sqnr_db"]
    assert "the budget is 20" in said and "set `precision: auto`" in said
    assert 7 < held["sqnr_db"] < 20 and held["search"] is None
    assert not any(it["is_budget"] for it in free["gates"])
    assert free["sqnr_db"] > held["sqnr_db"] + 10 and free["wide_share"] == 0
    assert not {"mixing", "gated equalization"} & {it["step"] for it in free["search"]["trials"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("soc", "reach", "precision", "on_cpu"),
    [("SM8550", 9, "fp16", []), ("QCM6490", 9, "8a8w", EXP_LOG), ("SM8550", 20, "8a8w", EXP_LOG)],
)
def test_a_tensor_that_16_bits_cannot_hold_gets_the_cheaper_of_fp16_and_the_cpu(
    project, soc, reach, precision, on_cpu
):
    model = {"factory": "search_nets.py:ThroughAnExponential", "args": {"reach": reach}}
    targets = {"npu": {"backend": "qnn", "soc": soc}}
    project.recipe(model=model, data=RECIPE["data"], targets=targets)
    project.build()
    (artifact,) = project.artifacts().values()
    assert artifact["precision"] == precision
    assert [it["op"] for it in artifact["cpu_ops"]] == on_cpu
    assert artifact["wide_share"] == (0 if on_cpu else 100)
    given = ("ThroughAnExponential", json.dumps(model["args"]), f"dist/small/{artifact['file']}")
    assert json.loads(in_python(project.folder, "search_nets.py", *given)[-1])[0] > 20
