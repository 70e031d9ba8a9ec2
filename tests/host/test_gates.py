"""Which gates and floors a file's figures fail, and what is blamed."""

from types import SimpleNamespace

import pytest

from tests.host.records import evaluation
from tests.project import NPU
from toolchain.judge.gates import blame, judge, needs_every_sample, suspects_an_op
from toolchain.output.manifest import Artifact
from toolchain.pipeline.attempts import Built, _lost_in_the_survey, _tighter
from toolchain.pipeline.stage import Attempt, Results
from toolchain.recipe.targets import Gates, Target

SOUND = {"cosine": 1, "nan": 0, "inf": 0, "kind": "values", "reference_nan": 0, "median_db": 30}
SOUND |= {"worst_db": 20, "ruined_samples": 0, "varying_db": 20}
SOUND |= {"decisions": 8, "other_decisions": 0}
IDS = {"kind": "decisions", "decisions": 400}


def figures(sqnr_db, top1=80.0, count=50, **changes):
    return {
        "sqnr_db": sqnr_db,
        "samples": count,
        "scored_samples": count,
        "outputs": {"good": SOUND | {"sqnr_db": 150}, "0": SOUND | {"sqnr_db": sqnr_db} | changes},
        "metrics": {"top1": top1},
        "gated": "top1",
        "intervals": {},
        "reference_metrics": {"top1": 80.0},
    }


def judged(quantized, pte, gates, precision="8a8w", **more):
    scores = {"samples": (quantized or pte)["samples"], "scored_samples": 50, "intervals": {}}
    accuracy = evaluation(
        quantized=quantized, pte=pte, float=scores | {"metrics": {"top1": 80}, "gated": "top1"}
    )
    accuracy |= more
    names = {"file": "f.pte", "target": "t", "backend": "qnn", "soc": None, "precision": precision}
    artifact = Artifact(**names, status="error", bytes=1, partitions=1, evaluation=accuracy)
    artifact.gates = judge(artifact, Gates(**gates), None)
    artifact.lost_in = blame(artifact, Gates(**gates))
    return artifact


GRAPH, FILE, DROP = "quantization", "lowering", "max_metric_drop"
HALVED, DEAF = figures(20, 30), figures(70, varying_db=0)
CLIPPED, DRIFTS = figures(30, peaks=14, lost_peaks=5), figures(30) | {"driven_db": 5}


def classifier(regret, count):
    return figures(20, count=count) | {"regret": regret, "is_of_classes": True}


def with_regret(regret, most_drop):
    return figures(20) | {"regret": regret, "drop_interval": [-1, most_drop]}


@pytest.mark.parametrize(
    ("quantized", "pte", "gates", "failed", "lost_in"),
    [
        (figures(30), figures(6), {}, [], None),
        (figures(30), figures(5.9), {}, ["min_sqnr_db"], FILE),
        (figures(2), figures(2), {}, ["min_sqnr_db"], GRAPH),
        (figures(30), figures(-200, nan=3), {}, ["min_sqnr_db"], FILE),
        (figures(-200, reference_nan=1), figures(-200), {}, ["float_model"], None),
        # Only a gate under 6 dB waives floors, and a metric's own gate replaces that one floor.
        (figures(2), figures(2, top1=0, varying_db=0), {"min_sqnr_db": 0}, [], None),
        (HALVED, HALVED, {}, [DROP], GRAPH),
        (HALVED, HALVED, {"min_sqnr_db": 10}, [DROP], GRAPH),
        (HALVED, HALVED, {"min_metric": 10}, [DROP], GRAPH),
        (HALVED, HALVED, {DROP: 60}, [], None),
        (DEAF, DEAF, {DROP: 60, "min_sqnr_db": 6}, ["follows_input"], GRAPH),
        (figures(20, 30, 8), figures(20, 30, 8), {}, [], None),
        (figures(20), figures(20, 77), {DROP: 3}, [], None),
        (figures(20), figures(20, 76.9), {DROP: 3}, [DROP], FILE),
        (figures(20), figures(20) | {"metrics": {}, "gated": None}, {DROP: 3}, [DROP], None),
        (figures(20), figures(20, 77), {"min_metric": 77}, [], None),
        (figures(20), figures(20, 77), {"min_metric": 78}, ["min_metric"], FILE),
        (figures(20), figures(20), {"min_metric": 81}, ["min_metric"], None),
        # The graph counts where it has seen more than the file.
        (figures(20, 70, 200), figures(20, count=2), {DROP: 1}, [DROP], GRAPH),
        (figures(20, 70, 200), figures(20, count=2), {"min_metric": 75}, ["min_metric"], GRAPH),
        (figures(20, 70), figures(20), {DROP: 1}, [], None),
        (figures(30), figures(30, ruined_samples=12), {}, [], None),
        (figures(30), figures(30, ruined_samples=13), {}, ["most_samples"], FILE),
        (figures(30), figures(30, other_decisions=3), {}, [], None),
        (figures(30), figures(30, other_decisions=4), {}, ["same_decisions"], FILE),
        (CLIPPED, CLIPPED, {}, ["keeps_peaks"], GRAPH),
        (figures(30), figures(30, peaks=15, lost_peaks=5), {}, [], None),
        (figures(30), figures(30, peaks=2, lost_peaks=1), {}, [], None),
        (figures(30), figures(30, peaks=1, lost_peaks=1), {}, ["keeps_peaks"], FILE),
        (DRIFTS, DRIFTS, {}, ["free_running"], GRAPH),
        (DRIFTS, DRIFTS, {DROP: 1}, [], None),
        (None, classifier(5.1, 200), {}, ["max_regret"], FILE),
        (None, classifier(5, 200), {}, [], None),
        (None, classifier(12, 8), {}, [], None),
        (None, classifier(9, 200), {"max_regret": 10}, [], None),
        (None, classifier(9, 200) | {"is_of_classes": False}, {}, [], None),
        # Regret counts where the labels leave a larger drop open.
        (None, with_regret(0.6, 4), {DROP: 1}, [DROP], FILE),
        (None, with_regret(0.5, 4), {DROP: 1}, [], None),
        (None, with_regret(0.6, 1), {DROP: 1}, [], None),
        (None, with_regret(0.6, 1), {"max_regret": 0.5}, ["max_regret"], FILE),
        (figures(30), figures(20.5, graph_db=30), {}, [], None),
        (figures(30), figures(11, graph_db=30), {}, ["near_graph"], FILE),
        (figures(90), figures(60, graph_db=90), {}, [], None),
        (figures(0, **IDS), figures(0, **IDS), {"min_sqnr_db": 20}, [], None),
        (
            figures(0, **IDS),
            figures(0, **IDS, other_decisions=80, graph_other_decisions=2),
            {},
            ["near_graph"],
            FILE,
        ),
    ],
)
def test_accuracy_gates_and_floors(quantized, pte, gates, failed, lost_in):
    artifact = judged(quantized, pte, gates)
    assert [it.gate for it in artifact.gates if not it.passed] == failed
    assert artifact.lost_in == lost_in


def test_a_float_file_has_a_floor_of_its_own():
    assert judged(None, figures(12), {"min_sqnr_db": 10}, "fp16").lost_in == FILE
    assert judged(None, figures(35), {}, "fp16").lost_in is None


def test_a_file_is_held_to_its_graph_on_the_samples_that_were_picked():
    sound, picked = figures(30), figures(11, count=4, graph_db=30)
    assert judged(sound, sound, {}, picked=picked).lost_in == FILE
    assert judged(sound, sound, {}, picked=figures(11, count=4, graph_db=12)).lost_in is None


def test_an_export_that_is_not_the_module_is_blamed():
    assert judged(figures(20), figures(20), {}, export_db=39).lost_in == "export"
    assert judged(figures(20), figures(20), {}, export_db=40).lost_in is None


@pytest.mark.parametrize(
    ("graph_top1", "file_db", "gates", "expected"),
    [
        (80, 20, {DROP: 1}, False),
        (70, 20, {DROP: 1}, False),
        (80, 15, {DROP: 1}, True),  # the graph would pass a file that is worse than it
        (80, 15, {}, False),
        (70, 25, {DROP: 1}, True),  # and refuse one that is better
        (80, 25, {DROP: 1}, False),
    ],
)
def test_the_emulator_runs_every_sample_only_where_the_graph_cannot_stand_in(
    graph_top1, file_db, gates, expected
):
    artifact = judged(figures(20, graph_top1, 200), figures(file_db, count=8, graph_db=20), gates)
    assert needs_every_sample(artifact, Gates(**gates)) == expected


@pytest.mark.parametrize("gates", [{}, {"max_regret": 0.5}])
@pytest.mark.parametrize(
    ("regret", "file_db", "expected"), [(0.4, 18, True), (0.4, 19.5, False), (0.2, 18, False)]
)
def test_a_graph_near_the_limit_does_not_stand_in_for_a_noisier_file(
    gates, regret, file_db, expected
):
    budget = {"budget": ["max_regret"], "regret": regret, "worst_regret": 0}
    graph = figures(20, count=200, **budget) | {"regret": regret, "is_of_classes": True}
    file = figures(file_db, count=8, graph_db=20, **budget) | {"regret": 0, "is_of_classes": True}
    artifact = judged(graph, file, gates)
    assert all(it.passed for it in artifact.gates)
    assert needs_every_sample(artifact, Gates(**gates)) == expected


@pytest.mark.parametrize(("file_db", "next_aim"), [(18, 0.2), (16, None)])
def test_a_tighter_aim_is_not_tried_for_a_file_that_is_far_worse_than_its_graph(file_db, next_aim):
    artifact = judged(figures(20), figures(file_db, graph_db=20), {"min_sqnr_db": 19})
    artifact.search = {"trials": [{"share": 0.4, "is_kept": True}]}
    attempt = Attempt(recipe=None, jobs=None, unit=None, precision="8a8w", aim=0.6)
    again = _tighter(Built(None, artifact), attempt, 0.25)
    assert artifact.lost_in == FILE and (again and again.aim) == next_aim


@pytest.mark.parametrize(
    ("graph", "share", "failed"),
    [
        (figures(18), 0.4, ["min_sqnr_db"]),
        (figures(20), 0.4, []),
        (figures(18), 0.9, []),  # the search missed its aim, so no tighter one follows
        (figures(18, varying_db=0), 0.4, []),  # the file has to show what is wrong
    ],
)
def test_the_emulator_is_spared_only_before_a_tighter_attempt(graph, share, failed):
    values = {
        "plan": {"search": {"trials": [{"share": share, "is_kept": True}]}},
        "survey": {"quantized": graph},
    }
    results = Results({name: SimpleNamespace(values=it) for name, it in values.items()})
    recipe, unit = (
        SimpleNamespace(gates_for=lambda _: Gates(min_sqnr_db=19)),
        SimpleNamespace(name="t"),
    )
    attempt = Attempt(recipe=recipe, jobs=None, unit=unit, precision="8a8w", aim=0.6)
    assert [it.gate for it in _lost_in_the_survey(attempt, results)] == failed


def test_a_near_miss_starts_no_search_for_an_op():
    assert not suspects_an_op(judged(figures(21), figures(19, graph_db=21), {"min_sqnr_db": 20}))
    assert not suspects_an_op(judged(figures(7), figures(5, graph_db=7), {}))
    assert suspects_an_op(judged(None, figures(5), {}, "fp16"))
    assert suspects_an_op(judged(figures(31), figures(19, graph_db=31), {"min_sqnr_db": 20}))


def test_auto_skips_fp16_on_sm8350_unless_it_is_asked_for():
    target = NPU | {"soc": "SM8350"}
    assert Target(**target | {"precision": "auto"}).precisions_to_try("SM8350") == ["8a8w", "16a8w"]
    assert Target(**target | {"precision": "fp16"}).precisions_to_try("SM8350") == ["fp16"]


@pytest.mark.parametrize(
    ("name", "changes", "gates", "failed"),
    [
        ("0", {"kl": 0.69}, {}, []),
        ("0", {"kl": 0.71}, {"max_kl": 5}, ["same_tokens"]),
        ("0", {"kl": 0.06}, {"max_kl": 0.05}, ["max_kl"]),
        ("0", {"varying_db": 2}, {}, ["follows_input"]),
        # SmolLM2 at 4 bits has these on a lone first token, and a KL of 0.12 on text.
        ("0[least]", {"varying_db": 2, "sqnr_db": 9.5, "run": "least"}, {}, []),
        ("0[least]", {"sqnr_db": 0, "run": "least"}, {}, ["min_sqnr_db"]),
        ("0[part]", {"kl": 0.06, "part_of": "0"}, {"max_kl": 0.05}, ["max_kl"]),
    ],
)
def test_a_model_that_writes_tokens(name, changes, gates, failed):
    logits = SOUND | {"kind": "logits", "sqnr_db": 20, "kl": 0.01, "tokens": 9, "top1_agreement": 9}
    pte = figures(changes.get("sqnr_db", 20))
    pte["outputs"] = {"0": logits} | {name: logits | changes}
    assert [it.gate for it in judged(None, pte, gates).gates if not it.passed] == failed


@pytest.mark.parametrize(
    ("prefill", "decode", "failed"),
    [(0.04, 0.1, []), (0.06, 0.01, ["max_kl"]), (0.01, 0.16, ["max_kl"])],
)
def test_methods_count_by_their_tokens_and_none_may_stray_far(prefill, decode, failed):
    logits, pte = SOUND | {"kind": "logits", "sqnr_db": 20, "top1_agreement": 90}, figures(20)
    pte["outputs"] = {
        "prefill_forward/logits": logits | {"kl": prefill, "tokens": 95},
        "kv_forward/logits": logits | {"kl": decode, "tokens": 5},
    }
    assert [it.gate for it in judged(None, pte, {"max_kl": 0.05}).gates if not it.passed] == failed


@pytest.mark.parametrize(
    ("backend", "spills", "most", "passed"),
    [
        ("qnn", [0], 0, [True]),
        ("qnn", [0, 1], 0, [False]),
        ("qnn", [600, 1000], "1kB", [True]),
        ("qnn", [], "1GB", [False]),
        ("xnnpack", [], 0, []),
    ],
)
def test_the_method_that_spills_most_is_judged(backend, spills, most, passed):
    traffic = {f"m{n}": {"read_bytes": 9999, "spilled_bytes": it} for n, it in enumerate(spills)}
    names = {"file": "f.pte", "target": "t", "backend": backend, "soc": None, "precision": "8a8w"}
    results = judge(Artifact(**names, status="error", traffic=traffic), Gates(max_spill=most), None)
    assert [it.passed for it in results if it.gate == "max_spill"] == passed


def budgeted(gate, count=50, **own):
    return figures(30, count=count, budget=[gate]) | {
        "outputs": {"0": SOUND | {"sqnr_db": 30, "budget": [gate]} | own}
    }


@pytest.mark.parametrize(
    ("gate", "own", "gates", "failed"),
    [
        ("max_regret", {"regret": 0.5}, {}, False),
        ("max_regret", {"regret": 0.51, "worst_regret": 0.4}, {}, True),
        ("max_regret", {"regret": 0.9, "worst_regret": 0.5, "count": 20}, {}, False),
        ("max_regret", {"regret": 1.1, "worst_regret": 0.5, "count": 20}, {}, True),
        ("max_regret", {"regret": 0.9}, {"min_sqnr_db": 10}, False),
        ("max_regret", {"regret": 0.9}, {"max_size": "1MB"}, True),
        ("min_cosine", {"cosine": 0.99}, {}, False),
        ("min_cosine", {"cosine": 0.989}, {}, True),
        ("min_sqnr_db", {"sqnr_db": 20}, {}, False),
        ("min_sqnr_db", {"sqnr_db": 19.9}, {}, True),
        ("min_sqnr_db", {"sqnr_db": 19.9}, {"min_sqnr_db": 15}, False),
    ],
)
def test_a_budget_holds_unless_an_accuracy_gate_is_stated(gate, own, gates, failed):
    artifact = judged(each := budgeted(gate, **own), each, gates)
    assert [it.gate for it in artifact.gates if not it.passed] == [gate] * failed
    assert artifact.lost_in == (GRAPH if failed else None)


def detector(agreement, count=50, most_drop=0.5, before=40.0):
    own = figures(20, count=count, budget=["min_agreement"]) | {"agreement": agreement}
    own |= {"gated": "map", "metrics": {"map": before}, "reference_metrics": {"map": before}}
    return own | {"detections": 99, "drop_interval": [-1, most_drop]}


@pytest.mark.parametrize(
    ("quantized", "pte", "gates", "failed"),
    [
        (None, detector(90), {}, []),
        (None, detector(89), {}, ["min_agreement"]),
        (None, detector(89), {"min_agreement": 80}, []),
        (None, figures(20), {"min_agreement": 80}, ["min_agreement"]),
        # A few samples on the emulator are no evidence, where the graph has seen many.
        (detector(95, 200), detector(60, 8), {}, []),
        (detector(85, 200), detector(100, 8), {}, ["min_agreement"]),
        # Agreement counts where the labels leave a larger drop open, or do not fit the model.
        (None, detector(85), {DROP: 1}, []),
        (None, detector(85, most_drop=3), {DROP: 1}, [DROP]),
        (None, detector(85, most_drop=3), {DROP: 2}, []),
        (None, detector(85, before=0.3), {DROP: 1}, [DROP]),
    ],
)
def test_a_detector_is_judged_by_its_detections(quantized, pte, gates, failed):
    assert [it.gate for it in judged(quantized, pte, gates).gates if not it.passed] == failed
