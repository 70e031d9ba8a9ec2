"""Parts, rare events, drift and close calls: losses that a pooled SQNR on a few samples hides."""

import json

import pytest

from tests.builds.hub_recipes import in_python
from tests.project import CPU, FP32, NPU

FRAMES = {"loader": "mixed_nets.py:frames", "calibration": 30, "evaluation": 6}
FLASHES = {"loader": "mixed_nets.py:flashes", "calibration": 80, "evaluation": 2}
LABELLED = {"loader": "mixed_nets.py:labelled_at_random", "calibration": 20, "evaluation": None}
BOTH = {"npu": NPU, "cpu": CPU}


def failed_gates(artifact):
    return [gate["gate"] for gate in artifact["gates"] if not gate["passed"]]


def checked(project, check, out):
    files = sorted((project.folder / "dist" / out).glob("*.pte"))
    return json.loads(in_python(project.folder, "mixed_nets.py", check, *files)[-1])


@pytest.mark.slow
def test_parts_are_found_and_kept_apart_in_any_layout(project):
    model = {"factory": "mixed_nets.py:Layouts"}
    model["slices"] = {"scores": {"output": "joined", "start": 4}}
    gates = {"min_sqnr_db": 12}  # eight bits throughout do not meet the budget
    project.recipe(model=model, data=FRAMES | {"calibration": 100}, targets=BOTH, gates=gates)
    project.build()
    for artifact in project.artifacts().values():
        outputs = artifact["evaluation"]["pte"]["outputs"]
        small = ["joined[scores]", "interleaved[:, 2:12:3]", "in_place[:, 2:5]"]
        small += ["one_layer[:, 4:6]", "times_a_vector[:, 3:5]", "with_ids[:, 1:2]"]
        assert set(small) <= outputs.keys() and "joined[:, :, 4:7]" not in outputs
    assert project.artifacts()["npu"]["partitions"] == 1
    cpu, npu = checked(project, "layouts", "small")
    assert cpu.pop("ids_are_whole") and npu.pop("ids_are_whole")
    assert min(*cpu.values(), *npu.values()) > 15  # a part that shares its range is under 12 dB


@pytest.mark.slow
def test_parts_that_share_a_range_are_each_refused(project):
    target = NPU | {"repairs": {"parts": False}}
    project.recipe(model={"factory": "mixed_nets.py:Layouts"}, data=FRAMES, targets={"npu": target})
    said = project.build(status=4).stderr
    assert "shares a range" in said and "These repairs are off, and may be needed: parts" in said
    outputs = project.artifacts("small.failed")["npu"]["evaluation"]["pte"]["outputs"]
    ruined = {it.get("part_of") for it in outputs.values() if it["sqnr_db"] < 12}
    assert ruined == {it["part_of"] for it in outputs.values() if "part_of" in it}
    assert len(ruined) == 6


def test_rare_peaks_are_kept_and_a_file_that_clips_them_is_refused(project):
    targets = BOTH | {"clips": CPU | {"observer": "moving-average"}}
    project.recipe(model={"factory": "mixed_nets.py:Flashes"}, data=FLASHES, targets=targets)
    assert "`observer: moving-average` clips rare peaks" in project.build(status=4).stderr
    clips = project.artifacts("small.failed")["clips"]
    assert failed_gates(clips) == ["keeps_peaks"] and clips["sqnr_db"] > 20
    assert checked(project, "found_flashes", "small.failed") == [[True] * 5] * 2


@pytest.mark.slow
def test_regret_shows_what_labels_cannot_and_the_emulator_gets_the_hard_samples(project):
    model, gates = {"factory": "mixed_nets.py:CloseCalls"}, {"max_metric_drop": 2}
    targets = {name: it | {"search_trials": 0} for name, it in BOTH.items()}  # or they would pass
    targets |= {"exact": FP32 | {"gates": {"max_regret": 0}}}
    project.recipe(model=model, data=LABELLED, targets=targets, gates=gates)
    assert "The labels cannot show that, so regret counts" in project.build(status=4).stderr
    npu, cpu, exact = project.artifacts("small.failed").values()
    assert failed_gates(npu) == failed_gates(cpu) == ["max_metric_drop"]
    assert exact["status"] == "passed"
    file, few = cpu["evaluation"]["pte"], npu["evaluation"]
    assert file["samples"] == 200 and file["regret"] > 1
    assert (
        file["reference_metrics"]["top1"] - file["metrics"]["top1"] <= 2 < file["drop_interval"][1]
    )
    assert [few[it]["samples"] for it in ("quantized", "pte", "picked")] == [200, 8, 4]
    assert few["picked"]["sqnr_db"] < few["quantized"]["sqnr_db"] - 1
    assert "drop in top1" in (project.folder / "dist/small.failed/report.html").read_text()


@pytest.mark.slow
def test_counts_are_judged_as_values(project):
    project.recipe(model={"factory": "mixed_nets.py:Counts"}, data=FRAMES | {"evaluation": 24})
    project.build()
    total, by_place = project.artifacts()["cpu"]["evaluation"]["pte"]["outputs"].values()
    assert total["kind"] == by_place["kind"] == "values" and 30 < total["sqnr_db"] < 100


@pytest.mark.slow
def test_the_reference_is_the_module_and_not_its_export(project):
    project.recipe(model={"factory": "mixed_nets.py:OtherwiseWhenExported"}, data=FRAMES)
    said = project.build(status=1).stderr
    assert "does not do what the model does" in said and "while it is exported" in said


@pytest.mark.slow
def test_a_drivers_drift_is_gated_without_a_metric(project):
    model = {"factory": "mixed_nets.py:Spin", "driver": "mixed_nets.py:spin"}
    data = FRAMES | {"calibration": 1, "evaluation": 2}
    targets = {"cpu": CPU, "float": FP32}
    project.recipe(model=model, data=data, targets=targets, gates={"min_sqnr_db": 20})
    assert "its error grows as the driver feeds it back" in project.build(status=4).stderr
    cpu, exact = project.artifacts("small.failed").values()
    assert failed_gates(cpu) == ["free_running"] and cpu["sqnr_db"] > 30
    assert exact["status"] == "passed" and exact["evaluation"]["driven_db"] > 60
