"""Whether the exported methods do what the module does, at every size within their bounds."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import torch

from toolchain.protocol.results import FAITHFUL_DB
from toolchain.worker.core.calls import Call, Run, signature
from toolchain.worker.core.errors import CannotExport
from toolchain.worker.driving.rehearsal import Rehearsal
from toolchain.worker.driving.runs import up_to_first
from toolchain.worker.driving.shapes import with_sizes
from toolchain.worker.export.dynamic_shapes import refusal
from toolchain.worker.export.guards import Guards, Sizes
from toolchain.worker.export.hidden_state import CURE
from toolchain.worker.export.untraced_sizes import untraced_sizes
from toolchain.worker.graph.program import Methods, Program
from toolchain.worker.measure.closeness import sqnr_db
from toolchain.worker.models.building import Built
from toolchain.worker.runners import Runner
from toolchain.worker.runners.graph import MethodsRunner


def require_faithful(
    built: Built, rehearsal: Rehearsal, methods: Methods, guards: dict[str, Guards], runs: list[Run]
) -> None:
    exported = MethodsRunner(methods, onednn=False)  # torch's own kernels, as the module has
    for run in chain(runs, _at_untraced_sizes(built, rehearsal, methods, guards, runs)):
        if calls := _up_to_a_difference(exported, rehearsal.runner, run):
            raise _refusal(calls, methods, guards)


def _at_untraced_sizes(
    built: Built, rehearsal: Rehearsal, methods: Methods, guards: dict[str, Guards], runs: list[Run]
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
        for sizes in untraced_sizes(guards[method], program.dynamic, seen, built.stated_steps):
            if sizes in checked:
                continue
            run = Run([*lead[:-1], call := with_sizes(lead[-1], sizes)])
            if not (failure := rehearsal.failure_of(run)):
                yield run
            # A module that fails does not take these sizes. A .pt2 may merely lack their path.
            elif built.stated_bounds is not None and str(failure).startswith("Guard failed"):
                finding = f"the .pt2 does not hold for {_shown(call)}. {failure}."
                raise refusal(finding, [], program.dynamic)


def _up_to_a_difference(exported: Runner, model: Runner, run: Run) -> list[Call]:
    exported.reset()
    model.reset()
    for number, call in enumerate(run.calls, 1):
        torch.manual_seed(0)
        wanted = model.answer(call)
        torch.manual_seed(0)
        with suppress(RuntimeError, IndexError, ValueError, ArithmeticError):
            if all(_is_faithful(*it) for it in zip(wanted, exported.answer(call), strict=True)):
                continue
        return run.calls[:number]
    return []


def _refusal(calls: list[Call], methods: Methods, guards: dict[str, Guards]) -> CannotExport:
    finding = (
        f"the exported graph does not do what the model does, in call {len(calls)}: "
        f"{_shown(calls[-1])}."
    )
    for call in reversed(calls):  # an earlier one may have left wrong state
        program = methods[call.method]
        causes = guards[call.method].failing_at(sizes := _sizes_of(call, program))
        if causes or 1 in sizes.values():
            if 1 in sizes.values() and all(it.is_an_ops for it in causes):
                finding += (
                    " Export assumes that no dynamic size is 1, and so misses a branch on that."
                )
                causes = []
            return refusal(finding, causes, program.dynamic)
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
