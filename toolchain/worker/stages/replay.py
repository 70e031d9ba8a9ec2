"""Keep a device's answers as `run` keeps the host's, so that `compare` judges both alike."""

from toolchain.protocol import answers_file
from toolchain.protocol.jobs import RunJob
from toolchain.protocol.results import RunResult
from toolchain.worker.core.determinism import pin_torch
from toolchain.worker.core.trees import save_tree
from toolchain.worker.data.samples import Samples
from toolchain.worker.driving.free_run import Performer
from toolchain.worker.driving.runs import Evaluation
from toolchain.worker.process.context import Context
from toolchain.worker.runners.device import read_answers


def run(job: RunJob, context: Context) -> RunResult:
    pin_torch()
    evaluation = Evaluation(job["samples"], job.get("script"), job["in_a_row"], context.work)
    performer = Performer(job.get("script"), job["seed"], context)
    each = evaluation.each(Samples(job["data"], job["seed"], context), job["samples"])
    without_a_result = 0
    with (context.work / job["answers"]).open("rb") as stream:
        for sample, scripted in zip(job["samples"], each, strict=True):
            answers = read_answers(scripted.runs, stream)
            performance = performer.from_answers(answers, None, scripted, sample["index"])
            without_a_result += "result" not in performance
            save_tree(performance, context.out / answers_file(sample["index"]))
            context.messenger.progress(scripted.position + 1, len(job["samples"]))
    return RunResult(answered=len(job["samples"]), without_a_result=without_a_result)
