"""Running one task in its own process, and saying how it went."""

import gc
import importlib
import json
import resource
import sys
import warnings
from typing import Any, get_args

from toolchain.protocol import RESULT_FILE
from toolchain.protocol.events import Failure, Task
from toolchain.protocol.jobs import StageName
from toolchain.worker.process.confinement import refuse_network, refuse_outside_imports
from toolchain.worker.process.context import Context
from toolchain.worker.process.diagnosis import HelperDied, describe
from toolchain.worker.process.messages import dump_stacks_on_request

STAGE_MODULES = {it: f"toolchain.worker.stages.{it}" for it in get_args(StageName)}
STAGE_MODULES["share"] = STAGE_MODULES["lower"]  # with other options
STAGE_MODULES["simulate"] = STAGE_MODULES["run"]  # with the quantized graph as the runner


def run_task(task: Task, context: Context, import_error: Exception | None) -> None:
    messenger, work = context.messenger, context.work
    dump_stacks_on_request(work.stacks)
    messenger.started()
    sys.stderr.write(f"task {task['id']}: {task['label']}\n")
    refuse_network()
    refuse_outside_imports(work)
    _record_resource_warnings(context)
    failure: Failure | None = None
    try:
        if import_error:
            raise import_error
        stage = importlib.import_module(STAGE_MODULES[task["stage"]])
        result = stage.run(task["job"], context)
        (context.out / RESULT_FILE).write_text(json.dumps(result, allow_nan=False))
        gc.collect()  # an unclosed file warns only when it is collected
    except HelperDied as death:
        return messenger.died(death.pid, death.status)
    except BaseException as error:
        failure = describe(error, messenger.current_sample, work)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    ending = {"failure": failure, "peak_memory_bytes": peak}
    work.ending_file(task["id"]).write_text(json.dumps(ending))
    messenger.ended()


def _record_resource_warnings(context: Context) -> None:
    show = warnings.showwarning

    def record(message: Warning | str, category: type[Warning], *where: Any) -> None:
        if issubclass(category, ResourceWarning):
            context.messenger.warning(context.work.hidden_in(f"ResourceWarning: {message}"))
        show(message, category, *where)

    warnings.simplefilter("always", ResourceWarning)
    warnings.showwarning = record  # type: ignore[assignment]
