"""Convert the calibrated graph, compile it for one target, and write the `.pte`."""

import copy

from toolchain.protocol import PTE_FILE
from toolchain.protocol.jobs import LowerJob
from toolchain.protocol.results import LowerResult, MethodRecord
from toolchain.worker.calls import qualified
from toolchain.worker.graph.emit import emit
from toolchain.worker.graph.nodes import op_name
from toolchain.worker.graph.program import Program
from toolchain.worker.graph.quantize import convert, restore
from toolchain.worker.graph.repairs.biases import BIASED_OPS
from toolchain.worker.graph.what_is_quantized import float_weight_share, idle_overrides
from toolchain.worker.process.context import Context
from toolchain.worker.stages.set_up import backend_and_model


def run(job: LowerJob, context: Context) -> LowerResult:
    graph = job["calibrated"]["graph"]
    options = graph["quantization"]
    backend, exported = backend_and_model(graph, context.work)
    records = [_record(name, program) for name, program in exported.methods.items()]
    if backend.takes_buffers and not (job["calibrated"]["ranges"] or options["on_cpu"]):
        # Such a file was right in 0.1.0, so it keeps its bytes.
        exported.methods.update({name: _as_written(it) for name, it in exported.methods.items()})
    untouched = copy.deepcopy(exported.methods) if options["overrides"] else {}
    prepared = restore(exported.methods, backend, job["calibrated"], job["soc"], context.work)
    methods = convert(prepared)
    float_weights = float_weight_share(methods)
    emitted = emit(methods, backend, options, job["soc"], job.get("constants"))
    (context.out / PTE_FILE).write_bytes(emitted.file)
    return LowerResult(
        methods=records,
        outputs=[
            qualified(name, it) for name, program in methods.items() for it in program.outputs
        ],
        unused_weights=exported.built.unused_weights,
        repairs=prepared.repairs + emitted.repairs,
        cpu_ops=emitted.cpu_ops,
        float_weights=float_weights,
        idle_overrides=idle_overrides(untouched, backend, options),
    )


def _as_written(program: Program) -> Program:
    if not (module := program.with_buffers):
        return program
    example = program.example[: len(program.inputs)]
    return Program(module, example, program.outputs, program.inputs, with_buffers=module)


def _record(name: str, program: Program) -> MethodRecord:
    dynamic: dict[str, dict[str, list[int]]] = {}
    for (position, axis), bounds in program.dynamic.items():
        dynamic.setdefault(program.inputs[position], {})[str(axis)] = bounds
    return MethodRecord(
        name=name,
        inputs=program.inputs,
        outputs=program.outputs,
        dynamic=dynamic,
        state=program.state,
        has_layers=any(op_name(node) in BIASED_OPS for node in program.module.graph.nodes),
    )
