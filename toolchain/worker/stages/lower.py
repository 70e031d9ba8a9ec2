"""Convert the calibrated graph, compile it for one target, and write the `.pte`."""

import operator
from collections import Counter
from typing import Any

import torch

from toolchain.protocol import PTE_FILE
from toolchain.protocol.jobs import LowerJob
from toolchain.protocol.results import CpuOp, LowerResult
from toolchain.worker.backends.base import Lowered
from toolchain.worker.calls import qualified
from toolchain.worker.errors import InputError
from toolchain.worker.graph.nodes import module_of
from toolchain.worker.graph.quantize import convert, restore
from toolchain.worker.process.context import Context
from toolchain.worker.runners.host import kernel_names
from toolchain.worker.stages.set_up import backend_and_model


def run(job: LowerJob, context: Context) -> LowerResult:
    graph = job["calibrated"]["graph"]
    backend, exported = backend_and_model(graph, context.work)
    prepared = restore(exported.methods, backend, job["calibrated"], job["soc"], context.work)
    lowered = backend.lower(convert(prepared), graph["quantization"], job["soc"])
    cpu_ops = _cpu_ops(lowered)
    program = lowered.edge.to_executorch(lowered.config)
    _require_kernels(program)
    with (context.out / PTE_FILE).open("wb") as file:
        program.write_to_file(file)
    return {
        "outputs": [
            qualified(method, name)
            for method, it in exported.methods.items()
            for name in it.outputs
        ],
        "unused_weights": exported.unused_weights,
        "repairs": prepared.repairs + lowered.repairs,
        "cpu_ops": cpu_ops,
    }


def _cpu_ops(lowered: Lowered) -> list[CpuOp]:
    plumbing = (operator.getitem, torch.ops.higher_order.executorch_call_delegate)
    left: Counter[tuple[str, str, str]] = Counter()
    programs = map(lowered.edge.exported_program, sorted(lowered.edge.methods))
    for node in (node for program in programs for node in program.graph.nodes):
        if node.op == "call_function" and node.target not in plumbing:
            op = node.target.__name__
            reason = lowered.refusals.get(node.name) or lowered.refusals.get(op)
            left[op, module_of(node), reason or "the backend does not take this op here"] += 1
    return [
        {"op": op, "module": module, "reason": reason, "count": count}
        for (op, module, reason), count in left.items()
    ]


def _require_kernels(program: Any) -> None:
    """Upstream writes such a file, and it fails only when an app loads it."""
    needed = {
        f"{op.name}.{op.overload}".rstrip(".")
        for plan in program.executorch_program.execution_plan
        for op in plan.operators
    }
    if missing := sorted(needed - kernel_names()):
        raise InputError(
            f"the file would not load: the backend does not take {', '.join(missing)}, and "
            "ExecuTorch's runtime has no kernel for that. Rewrite that part of the model, or move "
            "it into the app."
        )
