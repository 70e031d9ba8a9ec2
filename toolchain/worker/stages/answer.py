"""Give a built file what a person typed or named, and put its answers into words."""

import json
from collections.abc import Iterator

from toolchain.protocol.jobs import AnswerJob
from toolchain.protocol.results import AnswerResult, Shown
from toolchain.worker.answering.calling import Calling
from toolchain.worker.answering.conversation import conversation
from toolchain.worker.answering.preparing import are_ours_to_prepare, prepared, text_of
from toolchain.worker.answering.wording import worded
from toolchain.worker.core.determinism import pin_torch
from toolchain.worker.core.errors import DOES_NOT_LOAD, backend_faults
from toolchain.worker.models.task import Task, task_for
from toolchain.worker.process.context import Context
from toolchain.worker.stages.set_up import backend_named

_CUT = "The input was too long for the model, and was cut."


def run(job: AnswerJob, context: Context) -> AnswerResult:
    pin_torch()
    task, answers = task_for(None, job["task"], job["about"], context.work), list[Shown]()
    with backend_faults(DOES_NOT_LOAD):
        runner = backend_named(job["runner"]["backend"]).runner(context.work / job["runner"]["pte"])
    calling = Calling(job, runner, context)
    each = _one_by_one(job, task, calling, context)
    if (job["preprocessing"] or {}).get("chat") and are_ours_to_prepare(job):
        questions = [text_of(it, context) for it in job["questions"]]
        each = conversation(questions, task.tokenizer, calling, job["constants"])
    for answer in each:
        answers.append(answer)
        context.messenger.progress(len(answers), max(len(answers), len(job["questions"])))
    return AnswerResult(answers=answers)


def _one_by_one(job: AnswerJob, task: Task, calling: Calling, context: Context) -> Iterator[Shown]:
    for number, given in enumerate(prepared(job, context)):
        lines, values, picture = worded(job["task"], task, calling.result(given.inputs), given)
        if file := picture and f"picture-{number}.jpg":
            picture.save(context.out / file, quality=90)
        # JSON has no NaN.
        values = json.loads(json.dumps(values), parse_constant=lambda _: None)
        values["truncated"] = given.is_cut
        lines += [_CUT] * given.is_cut
        yield Shown(input=given.name, lines=lines, values=values, picture=file)
