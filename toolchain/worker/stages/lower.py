"""Quantize the model as the plan says, compile it for one target, and write the `.pte`."""

import gc
import json

from toolchain.protocol import PTE_FILE
from toolchain.protocol.jobs import LowerJob, Plan
from toolchain.protocol.results import LowerResult
from toolchain.worker.export.stored import Exported
from toolchain.worker.lowering.emit import emit
from toolchain.worker.lowering.output_forms import output_forms
from toolchain.worker.lowering.what_is_quantized import idle_overrides
from toolchain.worker.passes.applying import Quantizing
from toolchain.worker.process.context import Context
from toolchain.worker.stages.set_up import set_up_backend

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # tracing makes millions, and hardly any garbage


def run(job: LowerJob, context: Context) -> LowerResult:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    plan: Plan = json.loads((context.work / job["plan"]).read_text())
    backend = set_up_backend(plan["backend"], job["sdk"])
    methods = Exported(job["graphs"], context.work).methods()
    idle, forms = idle_overrides(methods, backend, plan), output_forms(methods)
    gc.collect()  # so that the float weights can go once they are rounded
    converted = Quantizing(methods, backend, plan).observe(soc=job["soc"]).calibrate().convert()
    file, result = emit(converted, job["soc"], job["options"], forms, job["constants"])
    (context.out / PTE_FILE).write_bytes(file)
    return {**result, "idle_overrides": idle}
