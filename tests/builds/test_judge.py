"""Files that one pooled number would pass or refuse wrongly, built for real."""

import pytest

from tests.project import CPU, FP32, NPU

ROWS = {"loader": "faulty_nets.py:rows", "calibration": 40, "evaluation": 8}


def failed_gates(artifact):
    return [gate["gate"] for gate in artifact["gates"] if not gate["passed"]]


def unwell(project, how, targets):
    model = {"factory": "faulty_nets.py:Unwell", "args": {"how": how}}
    project.recipe(model=model, data=ROWS, targets=targets)


@pytest.mark.slow
def test_a_constant_adds_no_signal_and_only_a_gate_under_6_db_waives_that(project):
    targets = {
        "plain": CPU,
        "strict": CPU | {"gates": {"min_sqnr_db": 30}},
        "waived": CPU | {"gates": {"min_sqnr_db": 5}},
        "auto": CPU | {"precision": "auto"},
    }
    project.recipe(model={"factory": "faulty_nets.py:OnAPedestal"}, data=ROWS, targets=targets)
    said = project.build(status=4).stderr
    plain, strict, waived, auto = project.artifacts("small.failed").values()
    assert plain["sqnr_db"] > 40 and plain["lost_in"] == "quantization"
    assert failed_gates(plain) == failed_gates(strict) == ["follows_input"]
    assert waived["status"] == "passed" and "floors" in [it["gate"] for it in waived["gates"]]
    assert "waived: `min_sqnr_db` is so low that every accuracy floor is waived" in said
    assert auto["status"] == "passed"
    assert auto["evaluation"]["pte"]["outputs"]["0"]["varying_db"] > 15


@pytest.mark.slow
def test_a_few_loud_samples_do_not_carry_the_rest(project):
    model = {"factory": "torch.nn:Linear", "args": {"in_features": 12, "out_features": 1}}
    project.recipe(model=model, data=ROWS | {"args": {"loud_every": 4}, "evaluation": 24})
    project.build(status=4)
    artifact = project.artifacts("small.failed")["cpu"]
    output = artifact["evaluation"]["pte"]["outputs"]["0"]
    assert failed_gates(artifact) == ["most_samples"]
    assert output["worst_db"] <= output["median_db"] < 3 and output["sqnr_db"] > 15


@pytest.mark.slow
def test_ids_flags_and_pixels_are_each_judged_as_what_they_are(project):
    project.recipe(model={"factory": "faulty_nets.py:Ranks"}, data=ROWS, gates={"min_sqnr_db": 25})
    project.build()
    ids, flags, pixels = project.artifacts()["cpu"]["evaluation"]["pte"]["outputs"].values()
    assert [it["kind"] for it in (ids, flags, pixels)] == ["ranking", "decisions", "values"]
    assert ids["sqnr_db"] < 15 and ids["other_decisions"] < ids["decisions"] / 10 == 24
    assert project.artifacts()["cpu"]["sqnr_db"] == pixels["sqnr_db"]


@pytest.mark.slow
def test_a_float_file_that_falls_short_is_refused(project):
    half = NPU | {"precision": "fp16", "repairs": {"cpu_fallback": False}}
    unwell(project, "cancels", {"float": half})
    project.build(status=4)
    artifact = project.artifacts("small.failed")["float"]
    assert artifact["sqnr_db"] > 6 and failed_gates(artifact) == ["near_float"]


@pytest.mark.slow
def test_a_check_that_proved_nothing_says_so(project):
    unwell(project, "deaf", {"float": FP32})
    assert "output 0 never varies" in project.build().stderr
    unwell(project, "nan", {"float": FP32})
    said = project.build(status=4).stderr
    assert "the float model itself gives 48 NaN" in said and "comes from lowering" not in said


def test_the_terminal_names_a_metric_at_chance_and_the_weights_left_in_float(warm):
    done = warm.build()
    assert "no better than chance (10%), so the metric proved nothing" in done.stderr
    rows = {line.split()[0]: line.split()[5] for line in done.stdout.splitlines()[1:4]}
    assert rows == {"small-npu-SM8550.pte": "0%", "small-cpu.pte": "0%", "small-float.pte": "100%"}
    warm.recipe(gates={"min_metric": 90})
    assert "min_metric: top1 is" in warm.build(status=4).stderr


@pytest.mark.parametrize(("how", "op"), [("suppresses", "nms"), ("selects", "index")])
@pytest.mark.slow
def test_a_size_that_depends_on_the_data_is_named(project, how, op):
    unwell(project, how, {"cpu": CPU | {"precision": "auto", "ladder": ["int8", "int8-dynamic"]}})
    said = project.build(status=1).stderr
    assert len(project.artifacts("small.failed")["cpu"]["rungs"]) == (1 if op == "nms" else 2)
    assert f"{op} in the model, at faulty_nets.py:" in said and "into the app" in said


@pytest.mark.slow
def test_an_override_that_changes_nothing_says_so(warm):
    overrides = [{"module": "near", "precision": "int8"}, {"module": "head", "precision": "fp32"}]
    warm.recipe(targets={"cpu": CPU | {"overrides": overrides}})
    assert "the override for module 'near' changes nothing" in warm.build().stderr
    assert warm.artifacts()["cpu"]["idle_overrides"] == ["module 'near'"]
    assert warm.artifacts()["cpu"]["float_weights"] == round(160 / (216 + 64 + 576 + 160), 4)
