"""Pays for the imports once, then forks a fresh process for each task.

It never runs a model or starts QNN, so a task's result cannot depend on the tasks before it.
(The HTP compiler numbers the graphs of one process, and the number ends up in the file.)
"""

import gc
import importlib
import json
import select
from functools import cache, partial

from toolchain.protocol import Limits, Task
from toolchain.worker.process import system
from toolchain.worker.process.json_lines import LineReader
from toolchain.worker.process.messages import Reporter, dump_stacks_on_request, notes_folder
from toolchain.worker.process.task import run_task

# The order is fixed: native libraries that meet in another order can deadlock.
_FOR_DRAWING = ("numpy", "torch", "toolchain.worker.stages.draw")
_FOR_THE_REST = (
    "torchvision",
    "toolchain.worker.stages.calibrate",
    "toolchain.worker.stages.lower",
    "toolchain.worker.stages.evaluate",
)


def launch_tasks(tasks_in: int, reports: int, limits: Limits) -> None:
    dump_stacks_on_request()
    requests, running = LineReader(tasks_in), {}
    while True:
        ready, _, _ = select.select([requests], [], [], 0.1)
        for number in requests.read() if ready else []:
            task: Task = json.loads((notes_folder(number) / "task.json").read_text())
            error = _import(_FOR_DRAWING)
            if task["stage"] != "draw":
                error = error or _import(_FOR_THE_REST)
            reporter = Reporter(reports, number)
            running[system.fork(partial(run_task, task, reporter, limits, error))] = reporter
            _import(_FOR_THE_REST)  # while the samples are drawn
        for pid, status in system.exited_children():
            if pid in running:
                running.pop(pid).died(pid, status)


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
