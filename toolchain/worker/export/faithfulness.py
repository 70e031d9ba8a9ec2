"""Whether the exported methods do what the module does, at every size within their bounds."""

from collections.abc import Iterator
from itertools import takewhile

import torch

from toolchain.protocol.jobs import Traced
from toolchain.protocol.results import FAITHFUL_DB
from toolchain.worker.core.calls import Call, Inputs, signature
from toolchain.worker.core.errors import CannotExport
from toolchain.worker.driving.rehearsal import Rehearsal
from toolchain.worker.driving.runs import Run, up_to_first
from toolchain.worker.driving.shapes import with_sizes
from toolchain.worker.export.dynamic_shapes import DependsOnSize, refusal
from toolchain.worker.export.guards import Sizes
from toolchain.worker.export.hidden_state import CURE
from toolchain.worker.export.methods import export_methods
from toolchain.worker.export.untraced_sizes import untraced_sizes
from toolchain.worker.graph.program import Methods, Program
from toolchain.worker.measure.closeness import sqnr_db
from toolchain.worker.models.building import Built
from toolchain.worker.runners import Runner
from toolchain.worker.runners.graph import MethodsRunner


def check_the_export(
    built: Built, rehearsal: Rehearsal, examples: dict[str, Inputs], traced: Traced, runs: list[Run]
) -> dict[str, str]:
    """Says why each method needs a target's `sizes`. Raises where those would not help."""
    limits: dict[str, str] = {}
    while left := {name: it for name, it in examples.items() if name not in limits}:
        cut = [
            Run(list(takewhile(lambda it: it.method in left, run.calls)), run.tag) for run in runs
        ]
        rehearsal.runner.reset()
        try:
            methods = export_methods(built, left, traced)
            exported = MethodsRunner(methods, onednn=False)
            for run in cut:
                _require_faithful(exported, rehearsal.runner, run, methods)
            for run in _at_untraced_sizes(built, rehearsal, methods, cut):
                _require_faithful(exported, rehearsal.runner, run, methods)
            break
        except DependsOnSize as error:
            limits[error.method] = str(error)
    return limits


def _at_untraced_sizes(
    built: Built, rehearsal: Rehearsal, methods: Methods, runs: list[Run]
) -> Iterator[Run]:
    for method, program in methods.items():
        lead = next(
            filter(None, (up_to_first(method, it.calls) for it in runs if not it.tag)), None
        )
        if not (program.dynamic and lead):
            continue
        calls = [(run.tag, it) for run in runs for it in run.calls if it.method == method]
        checked = [_sizes_of(call, program) for _, call in calls]
        seen = [_sizes_of(call, program) for tag, call in calls if not tag]
        for sizes in untraced_sizes(program.guards, program.dynamic, seen, built.stated_steps):
            if sizes in checked:
                continue
            run = Run([*lead[:-1], call := with_sizes(lead[-1], sizes)])
            if not (failure := rehearsal.failure_of(run)):
                yield run
            # A module that fails does not take these sizes. A .pt2 may merely lack their path.
            elif built.stated_bounds is not None and str(failure).startswith("Guard failed"):
                finding = f"the .pt2 does not hold for {_shown(call)}. {failure}."
                raise refusal(method, finding, [], program.dynamic)


def _require_faithful(exported: Runner, model: Runner, run: Run, methods: Methods) -> None:
    exported.reset()
    model.reset()
    for number, call in enumerate(run.calls, 1):
        torch.manual_seed(0)
        wanted = model.answer(call)
        torch.manual_seed(0)
        try:
            pairs = list(zip(wanted, exported.answer(call), strict=True))
        except (RuntimeError, IndexError, ValueError, ArithmeticError) as error:
            raise _refusal(run.calls[:number], methods) from error
        if not all(_is_faithful(*pair) for pair in pairs):
            raise _refusal(run.calls[:number], methods)


def _refusal(calls: list[Call], methods: Methods) -> CannotExport:
    finding = (
        f"the exported graph does not do what the model does, in call {len(calls)}: "
        f"{_shown(calls[-1])}."
    )
    for call in reversed(calls):  # an earlier one may have left wrong state
        program = methods[call.method]
        causes = program.guards.failing_at(sizes := _sizes_of(call, program))
        if causes or 1 in sizes.values():
            if 1 in sizes.values() and all(it.is_an_ops for it in causes):
                finding += (
                    " Export assumes that no dynamic size is 1, and so misses a branch on that."
                )
                causes = []
            return refusal(call.method, finding, causes, program.dynamic)
    return CannotExport(
        f"{finding} The model may act otherwise while it is exported, or keep state in a place "
        f"that is not a buffer. For state: {CURE}"
    )


def _sizes_of(call: Call, program: Program) -> Sizes:
    return {(n, axis): call.inputs[n].shape[axis] for n, axis in program.dynamic}


def _shown(call: Call) -> str:
    return f"{call.method}({signature(call.inputs)})"


def _is_faithful(wanted: torch.Tensor, got: torch.Tensor) -> bool:
    if wanted.shape != got.shape:
        return False
    return sqnr_db(*(it.where(it == it, 0) for it in (wanted, got))) >= FAITHFUL_DB
