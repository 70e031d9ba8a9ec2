"""Give a file the calls of each sample, and keep its answers. Nothing is judged here."""

import os
import signal
from collections.abc import Iterator, Sequence

from toolchain.protocol import answers_file
from toolchain.protocol.jobs import RunJob, Sample
from toolchain.protocol.results import RunResult
from toolchain.worker.backends.base import Backend
from toolchain.worker.calls import save_groups
from toolchain.worker.data.samples import Samples
from toolchain.worker.determinism import pin_torch
from toolchain.worker.process.context import Context
from toolchain.worker.process.fan_out import HelperDied, fan_out
from toolchain.worker.user_code import find


def run(job: RunJob, context: Context) -> RunResult:
    pin_torch()
    backend: Backend = find(job["backend"]["code"], context.work)
    positions = {sample["index"]: position for position, sample in enumerate(job["samples"])}

    def answer(share: Sequence[Sample]) -> Iterator[str | None]:
        runner, samples = None, Samples(job["data"], job["seed"], context)
        for sample, loaded in zip(share, samples.each(share), strict=True):
            try:
                runner = runner or backend.runner(context.work / job["pte"])
                answers = {str(n): runner.answer(call) for n, call in enumerate(loaded.calls)}
            except RuntimeError as error:
                yield f"{type(error).__name__}: {error}"
                return
            save_groups(answers, context.out / answers_file(positions[sample["index"]]))
            yield None

    try:
        for done, refusal in enumerate(fan_out(answer, job["samples"], context), 1):
            if refusal:
                return RunResult(answered=0, not_run=refusal)
            context.messenger.progress(done, len(positions))
    except HelperDied as death:
        if os.waitstatus_to_exitcode(death.status) == -signal.SIGKILL:
            raise
        return RunResult(answered=0, not_run=f"while running it, {death}")
    return RunResult(answered=len(positions), not_run=None)
