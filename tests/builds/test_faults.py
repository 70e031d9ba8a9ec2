"""Finding the op that a backend gets wrong, with the repair that knows it turned off."""

import re

import pytest

from benchmarks import zoo, zoo_recipes, zoo_results
from tests.project import CPU, NPU

UNREPAIRED = {"padding": False, "constants": False}
NO_FALLBACK = UNREPAIRED | {"cpu_fallback": False}


@pytest.mark.slow
def test_a_file_that_does_not_load_is_cured_or_refused_by_its_op_without_evaluation(project):
    targets = {
        "cured": CPU | {"repairs": UNREPAIRED},
        "refused": CPU | {"repairs": NO_FALLBACK},
        "whole": CPU | {"repairs": UNREPAIRED, "gates": {"max_partitions": 1}},
    }
    model = {"factory": "faulty_nets.py:PadsLate"}
    project.recipe(model=model, data={"evaluation": 0}, targets=targets)
    said = project.build(status=1).stderr
    cured, refused, whole = project.artifacts("small.failed").values()
    place = r"pad in the model, at faulty_nets\.py:\d+: framed = functional\.pad"
    assert refused["status"] == "error" and "the file does not load" in refused["error"]
    assert re.search(f"the first op at fault is {place}", said)
    (repair,) = cured["repairs"]
    assert cured["status"] == "passed" and re.search(place, repair["detail"])
    assert [it["gate"] for it in whole["gates"] if not it["passed"]] == ["max_partitions"]
    assert "split by aten.constant_pad_nd.default" in said
    project.build(status=1)
    assert project.stages_run("small.failed") == []


@pytest.mark.slow
def test_wrong_answers_are_traced_to_one_op_and_the_cure_rebuilds(project):
    target = NPU | {"observer": "min-max", "repairs": UNREPAIRED}
    project.recipe(model={"factory": "faulty_nets.py:JoinsOnes"}, targets={"npu": target})
    assert "answers are wrong with this op, so it is left on the CPU: cat" in project.build().stderr
    artifact = project.artifacts()["npu"]
    assert [(it["repair"], it["node"]) for it in artifact["repairs"]] == [("cpu", "cat")]
    assert artifact["sqnr_db"] > 25 and artifact["partitions"] == 2
    done = project.run("verify", "dist/small", "--rebuild", "--executor", "native")
    assert done.stdout.split() == [artifact["file"], "identical"] and "locate" not in done.stderr


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("crash", "SIGSEGV"),
        ("hang", "it hangs"),
        ("memory", "can't allocate memory"),
    ],
)
@pytest.mark.slow
def test_trouble_on_the_host_is_not_cached_and_does_not_make_auto_climb(project, how, expected):
    (marker := project.folder / "marker").write_text(how)
    data = {"loader": "faulty_nets.py:FailsWhileTheFileRuns", "args": {"marker": str(marker)}}
    limits = {"stall_timeout": "5s"} if how == "hang" else {}
    project.recipe(data=data, targets={"cpu": CPU | {"precision": "auto"}}, limits=limits)
    assert expected in project.build(status=1).stderr
    assert [it["precision"] for it in project.artifacts("small.failed")["cpu"]["rungs"]] == ["int8"]
    marker.write_text("")
    project.build()
    assert project.stages_run() == ["compare", "run", "simulate"]
    assert project.artifacts()["cpu"]["precision"] == "int8"


@pytest.mark.slow
def test_a_float_layer_on_a_soc_without_fp16_says_so(project):
    target = NPU | {"soc": "SM7675", "precision": "16a8w"}
    targets = {"refused": target | {"repairs": {"cpu_fallback": False}}, "cured": target}
    data = {"loader": "faulty_nets.py:rows", "calibration": 40}
    project.recipe(model={"factory": "faulty_nets.py:Recurrent"}, data=data, targets=targets)
    said = project.build(status=1).stderr
    assert "SM7675 has no fp16 on its NPU, and a layer stays in float" in said
    assert "the first op at fault is lstm in memory" in said
    refused, cured = project.artifacts("small.failed").values()
    assert (refused["status"], cured["status"]) == ("error", "passed") and cured["sqnr_db"] > 20
    assert [it["node"] for it in cured["repairs"] if it["repair"] == "cpu"] == ["lstm"]


@pytest.mark.slow
def test_a_few_random_graphs_ship_right(project, monkeypatch):
    monkeypatch.setenv("PTEBUILD_CACHE_DIR", str(project.cache))
    outcomes = zoo.run_zoo(zoo_recipes.random_graphs(range(2)), project.folder, 1)
    assert len(outcomes) == 4
    assert {it.verdict for it in outcomes} <= {zoo_results.RIGHT, zoo_results.REPAIRED}, outcomes
