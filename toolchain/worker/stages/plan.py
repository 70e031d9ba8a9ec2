"""Let each pass search, in their order, and store the plan with what they found."""

import json
from functools import partial

from toolchain.catalog.backends import BACKENDS
from toolchain.protocol import PLAN_FILE, RANGES_FILE
from toolchain.protocol.jobs import PlanJob
from toolchain.protocol.results import PlanResult
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.program import modules_of
from toolchain.worker.passes.applying import passes_of
from toolchain.worker.passes.study import Study
from toolchain.worker.process.context import Context
from toolchain.worker.stages.set_up import set_up_backend


def run(job: PlanJob, context: Context) -> PlanResult:
    plan = job["draft"]
    backend = set_up_backend(plan["backend"], job["sdk"])
    study = Study(job, backend, context)
    # With ops on the CPU, the build that found them has checked, and it saw all the ops.
    if (overrides := plan["quantization"]["overrides"]) and not plan["quantization"]["on_cpu"]:
        Overrides(overrides).require_all_used([*modules_of(study.observed().methods).values()])
    on_trial = {it.name for it in BACKENDS[plan["backend"]].passes if it.needs != "nothing"}
    for planned, (each, use) in zip(plan["passes"], passes_of(plan, backend), strict=True):
        if each.search and planned["name"] in on_trial:  # its trials are in the journal one by one
            planned["found"] = each.search(study, use)
        elif each.search:
            planned["found"] = study.journal.once(
                [planned["name"], plan], partial(each.search, study, use)
            )
    for ranges in (it["found"] for it in plan["passes"] if it["name"] == "ranges"):
        (context.out / RANGES_FILE).write_text(json.dumps(ranges, indent=0) + "\n")
    (context.out / PLAN_FILE).write_text(json.dumps(plan, indent=1) + "\n")
    return PlanResult(search=study.trials.record if job["search"] else None)
