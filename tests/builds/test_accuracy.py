"""Gates, precisions and repairs, judged on what the real runtime gives."""

import json

import pytest

from tests.project import CPU, FP32, NPU
from toolchain.recipe.targets import Repairs

NPU_16 = NPU | {"precision": "16a8w"}


def failed_gates(artifact):
    return [gate["gate"] for gate in artifact["gates"] if not gate["passed"]]


@pytest.mark.parametrize(
    ("gate", "value"), [("max_size", "1kB"), ("min_sqnr_db", 70), ("max_partitions", 0)]
)
def test_a_failed_gate_ships_nothing_and_keeps_the_earlier_output(warm, gate, value):
    before = warm.manifest()
    warm.recipe(targets={"npu": NPU | {"gates": {gate: value}}, "float": FP32})
    assert f"npu:SM8550: {gate}" in warm.build(status=4).stderr
    assert warm.manifest() == before and warm.stages_run("small.failed") == []
    statuses = {name: it["status"] for name, it in warm.artifacts("small.failed").items()}
    assert statuses == {"npu": "gate-failed", "float": "passed"}
    kept = {path.name for path in (warm.folder / "dist/small.failed").iterdir()}
    assert {"small-float.pte", "report.html", "build.log"} <= kept
    assert "small-npu-SM8550.pte" not in kept
    warm.recipe(targets={"npu": NPU})
    warm.build()
    assert not (warm.folder / "dist/small.failed").exists()


def test_growth_is_measured_against_the_baseline(warm):
    (warm.folder / "dist").rename(warm.folder / "before")
    warm.recipe(targets={"cpu": CPU}, gates={"max_size_growth": "5%"})
    warm.build("--baseline", "before")
    manifest = warm.manifest(out="before")
    manifest["artifacts"][1]["bytes"] -= 1000
    (warm.folder / "before/small/manifest.json").write_text(json.dumps(manifest))
    assert "max_size_growth: 1.0 kB" in warm.build("--baseline", "before/small", status=4).stderr


@pytest.mark.slow
def test_every_other_precision_and_option(warm):
    targets = {name: NPU | {"precision": name} for name in ("16a8w", "16a4w", "16a16w", "fp16")}
    targets |= {
        "8a8w": NPU,
        "dynamic": CPU | {"precision": "int8-dynamic"},
        "histogram": NPU | {"observer": "histogram", "per_channel": False},
        "mixed": NPU_16 | {"overrides": [{"op": "linear", "precision": "16a4w"}]},
        "partly": CPU | {"overrides": [{"module": "stem", "precision": "fp32"}]},
        "cpu": CPU,
    }
    warm.recipe(targets=targets)
    warm.build()
    sqnr = {name: it["sqnr_db"] for name, it in warm.artifacts().items()}
    graph = {name: it["evaluation"]["quantized"] for name, it in warm.artifacts().items()}
    assert graph["16a16w"]["sqnr_db"] > graph["16a8w"]["sqnr_db"]
    assert sqnr["16a16w"] > sqnr["16a8w"] > sqnr["8a8w"] > 20
    assert sqnr["16a8w"] > sqnr["mixed"] + 6 and sqnr["16a8w"] > sqnr["16a4w"] + 6
    assert sqnr["fp16"] > 50 and min(sqnr["dynamic"], sqnr["histogram"], sqnr["partly"]) > 20
    assert sqnr["dynamic"] > graph["dynamic"]["sqnr_db"] - 6
    assert len(set(warm.hashes().values())) == len(targets)


@pytest.mark.slow
def test_one_targets_failure_does_not_stop_the_others(warm):
    typo = CPU | {"overrides": [{"module": "stme", "precision": "fp32"}]}
    warm.recipe(targets={"typo": typo, "npu": NPU})
    said = warm.build(status=2).stderr
    assert "module 'stme' matches nothing" in said and "nearest names: stem" in said
    assert warm.artifacts("small.failed")["npu"]["status"] == "passed"


@pytest.mark.slow
def test_the_floor_stops_a_ruined_file_and_auto_climbs_past_it(project):
    plain = NPU | {"search_trials": 0}  # equalization would save this model
    project.recipe(
        model={"factory": "nets.py:Outliers"},
        targets={
            "fixed": plain,
            "auto": plain | {"precision": "auto"},
            "lowered": plain | {"gates": {"min_sqnr_db": -30}},
            "hopeless": NPU
            | {"precision": "auto", "ladder": ["8a8w", "16a8w"], "gates": {"min_sqnr_db": 90}},
        },
    )
    said = project.build(status=4).stderr
    fixed, auto, lowered, hopeless = project.artifacts("small.failed").values()
    assert {*failed_gates(fixed)} == {"min_sqnr_db"} and fixed["lost_in"] == "quantization"
    assert fixed["evaluation"]["layers"][0]["module"] in ("spread", "gather")
    assert (auto["status"], auto["precision"]) == ("passed", "16a8w")
    assert [rung["status"] for rung in auto["rungs"]] == ["gate-failed", "passed"]
    assert lowered["status"] == "passed" and hopeless["status"] == "gate-failed"
    assert "no precision passed" in said and "16a8w: min_sqnr_db" in said


@pytest.mark.slow
def test_saturating_biases_are_repaired(project):
    off = {"repairs": {"biases": False}}
    project.recipe(
        model={"factory": "nets.py:DeadChannels"}, targets={"on": NPU_16, "off": NPU_16 | off}
    )
    project.build(status=4)
    on, off = project.artifacts("small.failed").values()
    assert [(it["repair"], it["module"]) for it in on["repairs"]] == [("bias", "head")]
    assert on["sqnr_db"] > 40 and off["sqnr_db"] < 6 and off["lost_in"] == "quantization"


@pytest.mark.slow
def test_casts_are_repaired_for_any_integer(project):
    project.recipe(
        model={"factory": "nets.py:Pooled", "outputs": ["pooled", "extra"]},
        data={"loader": "nets.py:tokens", "calibration": 30},
        targets={
            "on": NPU_16,
            "off": NPU_16 | {"repairs": {"casts": False, "cpu_fallback": False}},
        },
    )
    assert "The loss comes from lowering" in project.build(status=4).stderr
    on, off = project.artifacts("small.failed").values()
    assert on["outputs"] == ["pooled", "extra.0"]
    assert on["sqnr_db"] > 30 and on["partitions"] == 1 and on["cpu_ops"] == []
    assert [it["detail"].split()[0] for it in on["repairs"]] == ["bool", "int32"]
    assert "weights.unsqueeze(-1).float()" in off["culprits"][0]["place"]
    assert off["lost_in"] == "lowering" and off["evaluation"]["quantized"]["sqnr_db"] > 30


@pytest.mark.slow
def test_repairs_leave_a_sound_model_as_it_is(built, warm):
    off = dict.fromkeys(Repairs.model_fields.keys() - {"saturation"}, False)
    named = off | {"shared_layers": True}  # it names every layer's weights for XNNPACK's cache
    warm.recipe(targets={"npu": NPU | {"repairs": off}, "cpu": CPU | {"repairs": named}})
    warm.build()
    assert warm.stages_run().count("lower") == 2
    assert warm.hashes().items() <= built.hashes().items()


@pytest.mark.slow
def test_joined_scores_do_not_pass_on_the_boxes_sqnr(project):
    model, gates = {"factory": "nets.py:Detector"}, {"min_sqnr_db": 25}
    project.recipe(
        model=model | {"slices": {"scores": {"axis": 1, "start": 4}}},
        targets={"npu": NPU | {"repairs": {"parts": False}}},
        gates=gates,
    )
    assert "output 0[scores] has" in project.build(status=4).stderr
    outputs = project.artifacts("small.failed")["npu"]["evaluation"]["pte"]["outputs"]
    assert outputs["0"]["sqnr_db"] > 25 and outputs["0[scores]"]["sqnr_db"] < 6


@pytest.mark.slow
def test_a_users_metric_gates_and_the_file_may_get_fewer_samples(warm):
    data = {"metric": "nets.py:negative_error", "evaluation": 5, "pte_evaluation": 3}
    warm.recipe(data=data, gates={"max_metric_drop": 0.5})
    warm.build()
    assert "compare" in warm.stages_run() and not {"plan", "lower"} & {*warm.stages_run()}
    figures = warm.artifacts()["cpu"]["evaluation"]
    assert [figures[way]["samples"] for way in ("float", "quantized", "pte")] == [5, 5, 3]
    assert figures["pte"]["metrics"]["metric"] < 0


@pytest.mark.slow
def test_ops_left_on_the_cpu_are_listed_and_gated(project):
    targets = {"strict": FP32 | {"gates": {"allow_cpu_ops": False}}}
    targets["lenient"] = FP32 | {"gates": {"allow_cpu_ops": ["erf", "aten.mean.dim"]}}
    project.recipe(model={"factory": "nets.py:Awkward", "args": {"how": "partly"}}, targets=targets)
    assert "aten.erf.default in the model" in project.build(status=4).stderr
    strict, lenient = project.artifacts("small.failed").values()
    assert failed_gates(strict) == ["allow_cpu_ops"] and lenient["status"] == "passed"
    assert "aten::erf.out" in strict["pte"]["methods"][0]["cpu_kernels"]


@pytest.mark.parametrize(
    ("how", "status", "expected"),
    [
        ("undelegated", 4, "min_partitions: nothing was delegated"),
        ("no-kernel", 1, "aten::lgamma.out, and ExecuTorch's runtime has no kernel"),
        ("branches", 1, 'if self.how == "branches" and image.sum() > 0:'),
        ("downloads", 1, "Declare the file as a source"),
    ],
)
@pytest.mark.slow
def test_an_awkward_model_is_refused_by_name(warm, how, status, expected):
    model = {"factory": "nets.py:Awkward", "args": {"how": how}}
    warm.recipe(model=model, targets={"cpu": FP32})
    assert expected in warm.build(status=status).stderr
