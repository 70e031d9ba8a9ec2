"""Write the calls that `run` would make, for a file that runs on a device."""

from toolchain.protocol import DEVICE_CALLS_FILE
from toolchain.protocol.jobs import RunJob
from toolchain.worker.core.determinism import pin_torch
from toolchain.worker.data.samples import Samples
from toolchain.worker.driving.runs import Evaluation
from toolchain.worker.process.context import Context
from toolchain.worker.runners.device import write_calls


def run(job: RunJob, context: Context) -> None:
    pin_torch()
    evaluation = Evaluation(job["samples"], job.get("script"), job["in_a_row"], context.work)
    scripted = evaluation.each(Samples(job["data"], job["seed"], context), job["samples"])
    with (context.out / DEVICE_CALLS_FILE).open("wb") as stream:
        write_calls((run for it in scripted for run in it.runs), job["keeps_state"], stream)
