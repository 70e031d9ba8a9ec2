"""Run the model as the app will, to learn each method's inputs and to record its calls."""

import math

from toolchain.protocol import EXAMPLES_FILE, calls_file
from toolchain.protocol.jobs import Traced, TraceJob
from toolchain.protocol.results import TraceResult
from toolchain.protocol.signatures import FEW_SAMPLES, SAMPLES_WITH_EXTRA_RUNS
from toolchain.worker import speedups
from toolchain.worker.core.calls import Call, load_groups, save_groups
from toolchain.worker.core.determinism import pin_torch
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.core.trees import save_tree
from toolchain.worker.core.upstream import apply_speedups
from toolchain.worker.data.samples import Samples
from toolchain.worker.driving.rehearsal import EXTREMES, Rehearsal
from toolchain.worker.driving.runs import Run
from toolchain.worker.export.faithfulness import check_the_export
from toolchain.worker.export.hidden_state import require_no_hidden_state
from toolchain.worker.models.attributes import Attributes
from toolchain.worker.models.building import build_model
from toolchain.worker.process.context import Context

_SAMPLES_TO_CHECK = 2


def run(job: TraceJob, context: Context) -> TraceResult:
    pin_torch()
    apply_speedups(speedups.__name__, speedups.MADE_FOR)
    built = build_model(job["model"], job["seed"], context.work)
    built.task.check()
    is_thorough = job.get("checks_the_export", True)
    rehearsal = Rehearsal(built, job["driver"], {}, job["seed"], context)
    samples, first_calls = Samples(job["data"], job["seed"], context), dict[str, Call]()
    samples_to_check = 1 if built.task.token_outputs else _SAMPLES_TO_CHECK
    orders, to_check = list[list[str]](), list[Run]()
    recorded, room = job["recorded"], job["most_bytes"] or math.inf
    for position, loaded in enumerate(samples.each(job["samples"])):
        if position >= max(recorded, samples_to_check) and len(first_calls) == len(built.methods):
            break
        # The check for state needs the globals as they were before the first call.
        untouched = Attributes(built.module, with_globals=True) if position == 0 else None
        calls = rehearsal.calls_of(loaded.inputs, job["samples"][position]["index"])
        if untouched:
            untouched.restore()
        if not calls:
            raise RecipeMismatch("the driver calls no method; call them as in `model.step(...)`.")
        is_new = any(call.method not in first_calls for call in calls)
        for call in calls:
            first_calls.setdefault(call.method, call)
        if (order := list(dict.fromkeys(call.method for call in calls))) not in orders:
            orders.append(order)
        runs, is_checked = [Run(calls)], is_thorough and (position < samples_to_check or is_new)
        if is_checked:
            require_no_hidden_state(rehearsal.runner, calls, list(first_calls.values()))
        if is_thorough and (position < SAMPLES_WITH_EXTRA_RUNS or is_new):
            runs += rehearsal.at_other_sizes(calls, EXTREMES)
        to_check += runs if is_checked else []
        if position < recorded:
            plain = [[[list(call) for call in it.calls], it.tag, it.lead] for it in runs]
            save_tree(plain, file := context.out / calls_file(position))
            if (room := room - file.stat().st_size) < 0:
                recorded = min(recorded, max(position + 1, FEW_SAMPLES))
            context.messenger.progress(position + 1, recorded)
    context.messenger.sample(None)
    _require_all_called(rehearsal, list(built.methods), len(job["samples"]))
    save_groups({it.method: it.inputs for it in first_calls.values()}, context.out / EXAMPLES_FILE)
    limits = {}
    if is_thorough:
        traced = Traced(signatures=rehearsal.signatures, orders=orders, sizes={})
        examples = load_groups(context.out / EXAMPLES_FILE)
        limits = check_the_export(built, rehearsal, examples, traced, to_check)
    return TraceResult(
        signatures=rehearsal.signatures,
        orders=orders,
        constants=built.task.constants,
        size_limits=limits,
    )


def _require_all_called(rehearsal: Rehearsal, methods: list[str], samples: int) -> None:
    if idle := [name for name in methods if name not in rehearsal.signatures]:
        raise RecipeMismatch(
            f"the driver never calls {', '.join(idle)} in {samples} samples, so nothing shows its "
            "inputs. Call it in the driver, or remove it from `model.methods`."
        )
    for (method, tag), failure in rehearsal.failures.items():
        if failure and tag in EXTREMES:
            raise RecipeMismatch(
                f"{method} itself fails at the {tag} sizes that are stated for it, on a call that "
                f"was cut or repeated to fit. Narrow `model.methods.{method}.dynamic`."
            ) from failure
