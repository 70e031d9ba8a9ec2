"""CPUs, through XNNPACK."""

import dataclasses
import re
from functools import partial
from typing import Any

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.backends.xnnpack.utils.configs import (
    get_transform_passes,
    get_xnnpack_edge_compile_config,
)
from executorch.exir import to_edge_transform_and_lower
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e.quantizer import ComposableQuantizer

from toolchain.backends.xnnpack import XNNPACK
from toolchain.protocol.jobs import LockedSdk, Quantization
from toolchain.protocol.results import Repair
from toolchain.worker.backends.base import Backend, Lowered, captured_log
from toolchain.worker.backends.xnnpack import speedups
from toolchain.worker.backends.xnnpack.patches import shared_dynamic_input
from toolchain.worker.backends.xnnpack.repairs import masks, padding, rewrites
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.program import Methods, Program
from toolchain.worker.graph.repairs.shared_layers import (
    separate_shared_biases,
    separate_shared_weights,
)
from toolchain.worker.upstream import apply_speedups

_REFUSAL = re.compile(r"WhyNoPartition: Node (\S+) was not partitioned because (.+?)\.?$")
_SMALLEST_SCALE = 2**-12  # as in XNNPACK's own configuration


class Xnnpack(Backend):
    takes_buffers = True

    def set_up(self, sdk: LockedSdk | None) -> None:
        apply_speedups(speedups.__name__, speedups.MADE_FOR)

    def repair(self, program: Program, options: Quantization) -> list[Repair]:
        repairs = masks.keep_masks_in_float(program) if "masks" in options["repairs"] else []
        if "shared_layers" in options["repairs"]:
            # The quantizer skips a convolution whose bias it has met, and that file does not load.
            is_static = options["kind"] == "static"
            repairs += separate_shared_weights(program.module, of_biased_convolutions=is_static)
        return repairs

    def repair_converted(self, module: GraphModule, options: Quantization) -> list[Repair]:
        repairs = padding.keep_pads_in_float(module) if "padding" in options["repairs"] else []
        if "shared_layers" in options["repairs"]:
            repairs += separate_shared_biases(module)
        if "rewrites" in options["repairs"]:
            repairs += rewrites.separate_clamps(module)
        return repairs

    def quantizer(
        self, options: Quantization, observer: Any, overrides: Overrides, soc: str | None
    ) -> Any:
        def is_at(precision: str, node: Node) -> bool:
            own = overrides.precision_of(node) or options["precision"]
            return own == precision and masks.may_be_quantized(node)

        parts = [
            XNNPACKQuantizer()
            .set_global(_config(precision, options["per_channel"], observer))
            .set_filter_function(partial(is_at, precision))
            for precision in dict.fromkeys([*overrides.precisions, options["precision"]])
            if XNNPACK.precision(precision).kind != "float"
        ]
        return parts[0] if len(parts) == 1 else ComposableQuantizer(parts)

    def lower(self, methods: Methods, options: Quantization, soc: str | None) -> Lowered:
        for program in methods.values():
            shared_dynamic_input.separate_readers(program.module)
        with captured_log("executorch.backends.xnnpack.partition") as lines:
            edge = to_edge_transform_and_lower(
                {name: program.exported() for name, program in methods.items()},
                transform_passes=get_transform_passes(),
                partitioner=[XnnpackPartitioner()],
                compile_config=get_xnnpack_edge_compile_config(),
            )
        refusals = {match[1]: match[2] for match in filter(None, map(_REFUSAL.search, lines))}
        return Lowered(edge=edge, refusals=refusals)


def _config(precision: str, per_channel: bool, observer: Any) -> Any:
    if XNNPACK.precision(precision).kind == "dynamic":  # its kernels are per channel only
        return get_symmetric_quantization_config(is_per_channel=True, is_dynamic=True)
    config = get_symmetric_quantization_config(is_per_channel=per_channel)
    activation = dataclasses.replace(
        config.input_activation, observer_or_fake_quant_ctr=observer.with_args(eps=_SMALLEST_SCALE)
    )
    return dataclasses.replace(config, input_activation=activation, output_activation=activation)


BACKEND = Xnnpack()
