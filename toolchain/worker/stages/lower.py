"""Convert the calibrated graph, compile it for one target, and write the `.pte`."""

import copy
import gc

from toolchain.protocol import PTE_FILE
from toolchain.protocol.jobs import LowerJob
from toolchain.protocol.results import LowerResult, MethodRecord
from toolchain.worker.core.calls import qualified
from toolchain.worker.graph.nodes import op_name
from toolchain.worker.graph.program import Program
from toolchain.worker.lowering.emit import emit
from toolchain.worker.lowering.output_forms import output_forms
from toolchain.worker.lowering.what_is_quantized import float_weight_share, idle_overrides
from toolchain.worker.passes.applying import convert, restore
from toolchain.worker.passes.biases import BIASED_OPS
from toolchain.worker.process.context import Context
from toolchain.worker.process.system import release_memory
from toolchain.worker.stages.set_up import backend_and_model

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # tracing makes millions, and hardly any garbage


def run(job: LowerJob, context: Context) -> LowerResult:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    graph = job["calibrated"]["graph"]
    options = graph["quantization"]
    backend, exported = backend_and_model(graph, context.work)
    records = [_record(name, program) for name, program in exported.methods.items()]
    unused_weights, floats = exported.built.unused_weights, exported.methods
    del exported  # so that the float weights can go once they are rounded
    gc.collect()
    forms = output_forms(floats)
    untouched = copy.deepcopy(floats) if options["overrides"] else {}
    prepared = restore(floats, backend, job["calibrated"], job["soc"], context.work)
    methods = convert(prepared)
    repairs = prepared.repairs
    del floats, prepared
    release_memory()
    float_weights = float_weight_share(methods)
    emitted = emit(methods, backend, options, job["soc"], forms, job.get("constants"))
    (context.out / PTE_FILE).write_bytes(emitted.file)
    return LowerResult(
        methods=records,
        outputs=[
            qualified(name, it) for name, program in methods.items() for it in program.outputs
        ],
        unused_weights=unused_weights,
        repairs=repairs + emitted.repairs,
        cpu_ops=emitted.cpu_ops,
        float_weights=float_weights,
        idle_overrides=idle_overrides(untouched, backend, options),
        traffic=emitted.traffic,
    )


def _record(name: str, program: Program) -> MethodRecord:
    dynamic: dict[str, dict[str, list[int]]] = {}
    for (position, axis), bounds in program.dynamic.items():
        dynamic.setdefault(program.inputs[position], {})[str(axis)] = bounds
    return MethodRecord(
        name=name,
        inputs=program.inputs,
        outputs=program.outputs,
        dynamic=dynamic,
        state=program.state + program.caches,
        has_layers=any(op_name(node) in BIASED_OPS for node in program.module.graph.nodes),
    )
