"""Let each pass search, in their order, and store the plan with what they found."""

import json

from toolchain.protocol import PLAN_FILE, RANGES_FILE
from toolchain.protocol.jobs import PlanJob
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.program import modules_of
from toolchain.worker.passes.applying import passes_of
from toolchain.worker.passes.study import Study
from toolchain.worker.process.context import Context
from toolchain.worker.stages.set_up import set_up_backend


def run(job: PlanJob, context: Context) -> None:
    plan = job["draft"]
    backend = set_up_backend(plan["backend"], job["sdk"])
    study = Study(job, backend, context)
    # With ops on the CPU, the build that found them has checked, and it saw all the ops.
    if (overrides := plan["quantization"]["overrides"]) and not plan["quantization"]["on_cpu"]:
        Overrides(overrides).require_all_used([*modules_of(study.observed().methods).values()])
    for planned, (each, use) in zip(plan["passes"], passes_of(plan, backend), strict=True):
        if each.search:
            planned["found"] = each.search(study, use)
        if planned["name"] == "ranges":
            (context.out / RANGES_FILE).write_text(json.dumps(planned["found"], indent=0) + "\n")
    (context.out / PLAN_FILE).write_text(json.dumps(plan, indent=1) + "\n")
