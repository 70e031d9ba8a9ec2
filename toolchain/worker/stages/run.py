"""Load a file, give it the calls of each sample, and keep its answers. Nothing is judged here."""

from collections.abc import Iterator, Sequence

from toolchain.protocol import answers_file
from toolchain.protocol.jobs import RunJob, Sample
from toolchain.protocol.results import RunResult
from toolchain.worker.backends.base import Backend
from toolchain.worker.calls import save_groups
from toolchain.worker.data.samples import Samples
from toolchain.worker.determinism import pin_torch
from toolchain.worker.errors import DOES_NOT_LOAD, DOES_NOT_RUN, backend_faults
from toolchain.worker.process.context import Context
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.runners import Runner
from toolchain.worker.user_code import find


def run(job: RunJob, context: Context) -> RunResult:
    pin_torch()
    backend: Backend = find(job["backend"]["code"], context.work)
    positions = {sample["index"]: position for position, sample in enumerate(job["samples"])}

    def load() -> Runner:
        with backend_faults(DOES_NOT_LOAD):
            return backend.runner(context.work / job["pte"])

    def answer(share: Sequence[Sample]) -> Iterator[None]:
        runner, samples = load(), Samples(job["data"], job["seed"], context)
        for sample, loaded in zip(share, samples.each(share), strict=True):
            with backend_faults(DOES_NOT_RUN):
                answers = {str(n): runner.answer(call) for n, call in enumerate(loaded.calls)}
            save_groups(answers, context.out / answers_file(positions[sample["index"]]))
            yield None

    if positions:
        for done, _ in enumerate(fan_out(answer, job["samples"], context), 1):
            context.messenger.progress(done, len(positions))
    else:
        load()
    return RunResult(answered=len(positions))
