"""Convert the calibrated graph, compile it for one target, and write the `.pte`."""

import copy

from toolchain.protocol import PTE_FILE
from toolchain.protocol.jobs import LowerJob
from toolchain.protocol.results import LowerResult
from toolchain.worker.calls import qualified
from toolchain.worker.graph.emit import emit
from toolchain.worker.graph.quantize import convert, restore
from toolchain.worker.graph.what_is_quantized import float_weight_share, idle_overrides
from toolchain.worker.process.context import Context
from toolchain.worker.stages.set_up import backend_and_model


def run(job: LowerJob, context: Context) -> LowerResult:
    graph = job["calibrated"]["graph"]
    options = graph["quantization"]
    backend, exported = backend_and_model(graph, context.work)
    untouched = copy.deepcopy(exported.methods) if options["overrides"] else {}
    prepared = restore(exported.methods, backend, job["calibrated"], job["soc"], context.work)
    methods = convert(prepared)
    float_weights = float_weight_share(methods)
    emitted = emit(methods, backend, options, job["soc"])
    (context.out / PTE_FILE).write_bytes(emitted.file)
    return LowerResult(
        outputs=[
            qualified(name, it) for name, program in methods.items() for it in program.outputs
        ],
        unused_weights=exported.unused_weights,
        repairs=prepared.repairs + emitted.repairs,
        cpu_ops=emitted.cpu_ops,
        float_weights=float_weights,
        idle_overrides=idle_overrides(untouched, backend, options),
    )
