"""Pays for the imports once, then forks a fresh process for each task.

It never runs a model or starts QNN, so a task's result cannot depend on the tasks before it.
(The HTP compiler numbers the graphs of one process, and the number ends up in the file.)
"""

import gc
import importlib
import json
import select
from functools import cache, partial

from toolchain.protocol.events import Settings, Task
from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.process import system
from toolchain.worker.process.context import Context
from toolchain.worker.process.held_output import log_last_words
from toolchain.worker.process.json_lines import LineReader
from toolchain.worker.process.messages import Messenger, dump_stacks_on_request
from toolchain.worker.process.task import STAGE_MODULES, run_task

# The order is fixed: native libraries that meet in another order can deadlock.
_FOR_DRAWING = ("numpy", "torch", "toolchain.worker.stages.draw")
_FOR_THE_REST = ("torchvision", *(STAGE_MODULES.values()))


def launch_tasks(tasks_in: int, messages: int, settings: Settings, work: WorkFolder) -> None:
    dump_stacks_on_request(work.stacks)
    requests, running = LineReader(tasks_in), {}
    while True:
        ready, _, _ = select.select([requests], [], [], 0.1)
        for number in requests.read() if ready else []:
            task: Task = json.loads(work.task_file(number).read_text())
            error = _import(_FOR_DRAWING)
            if task["stage"] != "draw":
                error = error or _import_the_rest(settings)
            context = Context(
                work=work,
                out=work / task["out"],
                processes=task["processes"],
                messenger=Messenger(messages, number),
                limits=settings["limits"],
            )
            running[system.fork(partial(run_task, task, context, error))] = context.messenger
            _import_the_rest(settings)  # while the samples are drawn
        for pid, status in system.exited_children():
            if pid in running:
                log_last_words(pid)
                running.pop(pid).died(pid, status)


def _import_the_rest(settings: Settings) -> Exception | None:
    error = _import(_FOR_THE_REST)
    for module in settings["modules"]:
        _import((module,))  # if it fails, it fails again in just the tasks that use it
    return error


@cache
def _import(modules: tuple[str, ...]) -> Exception | None:
    """Returns the failure, for each task that needs these modules to report."""
    gc.disable()
    try:
        for module in modules:
            importlib.import_module(module)
    except Exception as error:
        return error
    finally:
        # Later collections skip what is frozen, which also keeps its pages shared after a fork.
        gc.freeze()
        gc.enable()
    return None
