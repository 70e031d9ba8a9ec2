"""The stages on a model with two methods, and on samples of several calls."""

import dataclasses
import json
import sys

import pytest
import torch
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.runtime import Runtime
from torch import nn

from tests.worker.forked import in_a_fork
from tests.worker.lowering import (
    IMAGE,
    NO_SEARCH,
    NOISE,
    context_in,
    graph_of,
    invocation,
    method,
    pte_of,
    sampled,
    traced,
)
from toolchain.protocol import (
    PLAN_FILE,
    PTE_FILE,
    RANGES_FILE,
    RESULT_FILE,
    answers_file,
    calls_file,
)
from toolchain.worker.process.diagnosis import HelperFailed
from toolchain.worker.stages import compare, draw, lower, plan, reference, run

FIRST_SCORE = {"output": "step/scores", "axis": -1, "start": 0, "stop": 1}


class TwoMethods(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.encoder, self.head = nn.Conv2d(3, 4, 3), nn.Linear(16, 10)

    def encode(self, image):
        return self.encoder(image)

    def step(self, row):
        return {"scores": self.head(row), "peak": self.head(row * 2).relu()}


def encode_and_step(model, image):
    model.encode(image)
    return [model.step(image[:, 0, row] * (1 + row))["scores"] for row in range(2)]


def through_all_stages(folder, backend, soc):
    def take(module, **job):
        return in_a_fork(stage, module.__name__, job, folder)

    drawn = take(
        draw,
        seed=0,
        data=NOISE,
        calibration=12,
        evaluation=3,
        shapes_may_differ=False,
        assets_from=None,
    )
    graph, samples = two_methods(folder, backend), drawn["evaluation"]
    driver = {"code": invocation(f"{__name__}:encode_and_step")["code"]}
    driver |= {"constants": {}, "most_calls": 10}
    found, common = in_a_fork(traced_in, folder, graph["model"], samples, driver)
    take(plan, draft=graph["draft"], samples=drawn["calibration"], **NO_SEARCH, **common)
    options = {"share_weights": False, "performance_mode": None}
    take(lower, plan=PLAN_FILE, soc=soc, options=options, constants={}, **common)
    common["script"]["recorded"] = {str(it["index"]): calls_file(it["index"]) for it in samples}
    runner = {"kind": "host", "pte": PTE_FILE, "backend": backend}
    take(run, runner=runner, samples=samples, **common)
    job = in_a_fork(with_a_reference, folder, common | {"samples": samples})
    job |= {"slices": {"first": FIRST_SCORE}, "drawn": 2}
    return found, take(compare, **job, answers=[answers_file(it["index"]) for it in samples])


def traced_in(folder, model, samples, driver):
    recorded = [it["index"] for it in samples]
    return traced(context_in(folder), model, samples, driver, recorded=recorded)


def with_a_reference(folder, common):
    """Runs the module and the graph, and gives the job that compares them."""
    (out := folder / "reference").mkdir()
    job = common | {"most_bytes": None, "spare": []}
    result = reference.run(job, dataclasses.replace(context_in(folder), out=out))
    (out / RESULT_FILE).write_text(json.dumps(result))
    references = [f"reference/{answers_file(it['index'])}" for it in common["samples"]]
    (out := folder / "graph").mkdir()
    runner = {"kind": "graph", "graphs": job["graphs"], "sdk": job["sdk"], "plan": PLAN_FILE}
    run.run(job | {"runner": runner}, dataclasses.replace(context_in(folder), out=out))
    job["simulated"] = [it.replace("reference/", "graph/") for it in references]
    job |= {"reference": f"reference/{RESULT_FILE}", "references": references}
    return job | {"plan": PLAN_FILE, "metric": None, "slices": {}, "drawn": len(references)}


def two_methods(folder, backend="qnn"):
    graph = graph_of(folder, f"{__name__}:TwoMethods", backend=backend, repairs=["shared_layers"])
    graph["model"]["methods"] = {"encode": method(), "step": method()}
    return graph


def stage(name, job, folder):
    return sys.modules[name].run(job, context_in(folder))


def plain_runtime_sqnr(file):
    program, model, row = Runtime.get().load_program(file), TwoMethods(), IMAGE[:, 0, 0]
    methods = [program.load_method(name) for name in ("encode", "step")]
    with torch.no_grad():
        pairs = [
            (model.encode(IMAGE.clamp(-2, 2)), methods[0].execute([IMAGE.clamp(-2, 2)])[0]),
            (model.step(row)["scores"], methods[1].execute([row])[0]),
        ]
    return [float(20 * (it.norm() / (it - got).norm()).log10()) for it, got in pairs]


@pytest.mark.parametrize(
    ("backend", "soc"), [("qnn", "SM8550"), pytest.param("xnnpack", None, marks=pytest.mark.slow)]
)
def test_every_stage_covers_every_method(tmp_path, backend, soc):
    found, compared = through_all_stages(tmp_path, backend, soc)
    names = ["encode/0", "step/scores", "step/peak"]
    assert found["outputs"] == names
    assert list(compared["pte"]["outputs"]) == [*names, "step/scores[first]"]
    assert compared["pte"]["sqnr_db"] > 20
    assert (compared["pte"]["samples"], compared["picked"]["samples"]) == (2, 1)
    assert {it["node"].partition("/")[0] for it in compared["layers"]} == {"encode", "step"}
    ranges = json.loads((tmp_path / RANGES_FILE).read_text())
    assert ranges["encode/inputs_0"][1] < 2 < 3 < ranges["step/inputs_0"][1]  # the second step's
    assert min(in_a_fork(plain_runtime_sqnr, tmp_path / PTE_FILE)) > 20
    plans = deserialize_pte_binary((tmp_path / PTE_FILE).read_bytes()).program.execution_plan
    assert [(plan.name, len(plan.delegates)) for plan in plans] == [("encode", 1), ("step", 1)]


def test_no_method_keeps_the_clocks_stamp(tmp_path):
    graph = two_methods(tmp_path)
    assert in_a_fork(file_of_both, graph) == in_a_fork(file_of_both, graph)


def file_of_both(graph):
    return pte_of(graph, examples={"encode": (IMAGE,), "step": (IMAGE[:, 0, 0].clone(),)})


def compared_without_a_file(folder):
    context, drawn, _ = sampled(folder, 2)
    graph = graph_of(folder, backend="xnnpack", precision="int8-dynamic")
    (folder / PLAN_FILE).write_text(json.dumps(graph["draft"]))
    job = with_a_reference(folder, traced(context, graph["model"], drawn)[1] | {"samples": drawn})
    return compare.run(job | {"answers": []}, context)


def test_compare_works_without_a_file(tmp_path):
    result = in_a_fork(compared_without_a_file, tmp_path)
    assert result["pte"] is None and result["lowering"] is None
    assert 20 < result["quantized"]["sqnr_db"] < 80 and len(result["worst_samples"]) == 2


def run_of_a_foreign_file(folder):
    context, drawn, _ = sampled(folder, 2)
    (folder / PTE_FILE).write_bytes(bytes(100))
    job = traced(context, graph_of(folder)["model"], drawn)[1] | {"samples": drawn}
    job["runner"] = {"kind": "host", "pte": PTE_FILE, "backend": "xnnpack"}
    try:
        run.run(job, context)
    except HelperFailed as error:
        raise RuntimeError("{kind}: {message}".format(**error.failure)) from None


def test_a_file_that_does_not_load_is_the_backends_fault(tmp_path):
    with pytest.raises(
        RuntimeError, match=r"fault: the file does not load\ncaused by RuntimeError"
    ):
        in_a_fork(run_of_a_foreign_file, tmp_path)
