"""Run the model as the app will, record its calls, and export its methods for all later stages."""

from collections.abc import Iterator

from toolchain.protocol import GRAPHS_FILE, calls_file
from toolchain.protocol.jobs import Read, Traced, TraceJob
from toolchain.protocol.results import MethodRecord, TraceResult
from toolchain.protocol.signatures import (
    FEW_SAMPLES,
    FORWARD,
    SAMPLES_WITH_EXTRA_RUNS,
    bounds_by_method,
    sizes_by_method,
)
from toolchain.worker.core.calls import Call, Outputs, Run, plain, qualified
from toolchain.worker.core.determinism import quick_kernels, seed_everything
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.data.samples import Samples
from toolchain.worker.driving.rehearsal import CALLS_NOTHING, EXTREMES, Rehearsal
from toolchain.worker.driving.runs import for_a_target, save_runs
from toolchain.worker.export import stored
from toolchain.worker.export.faithfulness import require_faithful
from toolchain.worker.export.hidden_state import require_no_hidden_state
from toolchain.worker.export.methods import export_methods
from toolchain.worker.graph.nodes import BIASED_OPS, op_name
from toolchain.worker.graph.program import Program
from toolchain.worker.graph.work import is_a_transformer
from toolchain.worker.models.attributes import Attributes
from toolchain.worker.models.building import Built, build_model
from toolchain.worker.process.context import Context
from toolchain.worker.stages.set_up import set_up_torch

_SAMPLES_TO_CHECK = 2


def run(job: TraceJob, context: Context) -> TraceResult:
    set_up_torch()
    built = build_model(job["model"], job["seed"], context.work)
    built.task.check()
    rehearsal = Rehearsal(built, job["driver"], {}, job["seed"], context)
    with quick_kernels(job["onednn"] and not job["driver"]):  # a driver's calls follow its answers
        first_calls, orders, to_check = _rehearse(job, context, built, rehearsal)
    _require_all_called(rehearsal, list(built.methods), len(job["samples"]))
    try:
        sizes = sizes_by_method(job["sizes"], bounds_by_method(rehearsal.signatures))
    except ValueError as error:
        raise RecipeMismatch(f"`sizes`: {error}.") from None
    traced = Traced(
        signatures=rehearsal.signatures,
        sizes=sizes,
        constants=built.task.constants,
        keeps_state=False,
        read=_settled(job, context, built, rehearsal),
    )
    if built.task.cache_form:
        traced["app_holds_the_cache"] = True
    built.task.read = traced["read"]
    rehearsal.runner.reset()
    seed_everything(job["seed"], "export")
    examples = {name: tuple(map(plain, it.inputs)) for name, it in first_calls.items()}
    exports = export_methods(built, examples, traced, orders)
    records = [_record(name, it.program) for name, it in exports.items()]
    traced["keeps_state"] = any(it.program.state for it in exports.values())
    stored.save(exports, built.module, context.out / GRAPHS_FILE)
    if to_check:  # as the later stages will get them
        methods = stored.load(context.out / GRAPHS_FILE, built.module)
        guards = {name: it.guards for name, it in exports.items()}
        runs = [it for each in to_check for it in for_a_target(each, traced)]
        with quick_kernels(job["onednn"]):
            require_faithful(built, rehearsal, methods, guards, runs)
    return TraceResult(
        traced=traced,
        methods=records,
        outputs=[qualified(name, each) for name, it in exports.items() for each in it[0].outputs],
        unused_weights=built.unused_weights,
        is_a_transformer=any(is_a_transformer(it.program.module) for it in exports.values()),
        labels=built.task.labels,
    )


def _settled(job: TraceJob, context: Context, built: Built, rehearsal: Rehearsal) -> Read:
    """Most tasks ask for no answer, or for one."""

    def answers() -> Iterator[Outputs]:
        samples = Samples(job["data"], job["seed"], context)
        for sample in job["samples"][:FEW_SAMPLES]:
            rehearsal.runner.reset()
            with quick_kernels(job["onednn"]):
                outputs = rehearsal.runner.examine(samples.load(sample["index"]).call)[0]
            context.messenger.sample(None)
            yield outputs

    if job["driver"]:
        return built.task.settled([], iter(()))
    inputs = [it["name"] for it in rehearsal.signatures[FORWARD]["inputs"]]
    return built.task.settled(inputs, answers())


def _rehearse(
    job: TraceJob, context: Context, built: Built, rehearsal: Rehearsal
) -> tuple[dict[str, Call], list[list[str]], list[list[Run]]]:
    """Each method's first call, the orders of first calls, and the runs to check the export on."""
    first_calls, orders, to_check = dict[str, Call](), list[list[str]](), list[list[Run]]()
    is_thorough, sets_attributes = job["checks_the_export"], False
    samples_to_check = 1 if built.task.token_outputs else _SAMPLES_TO_CHECK
    waiting, done = set(job["recorded"]), 0
    each = Samples(job["data"], job["seed"], context).each(job["samples"])
    for position, (sample, loaded) in enumerate(zip(job["samples"], each, strict=True)):
        if position >= samples_to_check and not waiting and len(first_calls) == len(built.methods):
            break
        untouched = Attributes(built.module, with_globals=True)
        calls = rehearsal.calls_of(loaded.inputs, sample["index"])
        sets_attributes |= bool(untouched.changed())
        if position == 0:  # the check for state needs the globals as they were before any call
            untouched.restore()
        if not calls:
            raise RecipeMismatch(CALLS_NOTHING)
        is_new = any(call.method not in first_calls for call in calls)
        for call in calls:
            first_calls.setdefault(call.method, call)
        if (order := list(dict.fromkeys(call.method for call in calls))) not in orders:
            orders.append(order)
        runs, is_checked = [Run(calls)], is_thorough and (position < samples_to_check or is_new)
        if is_checked and sets_attributes:
            require_no_hidden_state(rehearsal.runner, calls, list(first_calls.values()))
        if is_thorough and (done < SAMPLES_WITH_EXTRA_RUNS or is_new):
            runs += rehearsal.at_other_sizes(calls, EXTREMES)
        if is_checked:
            # One call that export has not seen says as much as that and the one that it has.
            to_check = [*to_check, runs] if job["driver"] or len(runs) > 1 else [runs]
        if sample["index"] in waiting:
            waiting.remove(sample["index"])
            done += 1
            if job["driver"] or len(runs) > 1:  # any other call is the sample itself
                save_runs(runs, context.out / calls_file(sample["index"]))
            context.messenger.progress(done, done + len(waiting))
    context.messenger.sample(None)
    return first_calls, orders, to_check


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


def _record(name: str, program: Program) -> MethodRecord:
    dynamic: dict[str, dict[str, list[int]]] = {}
    for (position, axis), bounds in program.dynamic.items():
        dynamic.setdefault(program.inputs[position], {})[str(axis)] = bounds
    return MethodRecord(
        name=name,
        inputs=program.inputs,
        outputs=program.outputs + program.held,
        dynamic=dynamic,
        state=program.state + program.caches,
        has_layers=any(op_name(node) in BIASED_OPS for node in program.module.graph.nodes),
    )
