"""Lower again, with one copy of the weights for all methods."""

from toolchain.protocol.jobs import LowerJob
from toolchain.protocol.results import LowerResult
from toolchain.worker.process.context import Context
from toolchain.worker.stages import lower


def run(job: LowerJob, context: Context) -> LowerResult:
    job["calibrated"]["graph"]["quantization"]["share_weights"] = True
    return lower.run(job, context)
