"""CPUs, through XNNPACK."""

import dataclasses
import re
from functools import partial
from typing import Any

import torch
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
from executorch.exir.tracer import _default_decomposition_table
from torch.export import ExportedProgram
from torch.fx import Node
from torchao.quantization.pt2e.quantizer import ComposableQuantizer

from toolchain.catalog.backends.xnnpack import XNNPACK
from toolchain.protocol.jobs import LockedSdk, Quantization
from toolchain.worker.backends.base import Backend, Lowered, captured_log
from toolchain.worker.backends.xnnpack import speedups
from toolchain.worker.backends.xnnpack.patches import shared_dynamic_input
from toolchain.worker.core.upstream import apply_speedups
from toolchain.worker.graph.nodes import STAYS_FLOAT
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.program import Methods

_REFUSAL = re.compile(r"WhyNoPartition: Node (\S+) was not partitioned because (.+?)\.?$")
_SMALLEST_SCALE = 2**-12  # as in XNNPACK's own configuration


class Xnnpack(Backend):
    def set_up(self, sdk: LockedSdk | None) -> None:
        apply_speedups(speedups.__name__, speedups.MADE_FOR)

    def keep_in_float(self, node: Node) -> None:
        node.meta[STAYS_FLOAT] = True

    def quantizer(
        self, quantization: Quantization, observer: Any, overrides: Overrides, soc: str | None
    ) -> Any:
        def is_at(precision: str, node: Node) -> bool:
            own = overrides.precision_of(node) or quantization["precision"]
            return node.op == "get_attr" or (own == precision and STAYS_FLOAT not in node.meta)

        parts = [
            XNNPACKQuantizer()
            .set_global(_config(precision, quantization["per_channel"], observer))
            .set_filter_function(partial(is_at, precision))
            for precision in dict.fromkeys([*overrides.precisions, quantization["precision"]])
            if (it := XNNPACK.precision(precision)).kind != "float" and not it.weight_bits
        ]
        return ComposableQuantizer(parts) if len(parts) > 1 else next(iter(parts), None)

    def lower(
        self, methods: Methods, quantization: Quantization, soc: str | None, options: dict[str, Any]
    ) -> Lowered:
        for program in methods.values():
            shared_dynamic_input.separate_readers(program.module)
        programs = {name: _decomposed_at_once(it.exported()) for name, it in methods.items()}
        with captured_log("executorch.backends.xnnpack.partition") as lines:
            edge = to_edge_transform_and_lower(
                programs,
                transform_passes=get_transform_passes(),
                partitioner=[XnnpackPartitioner()],
                compile_config=get_xnnpack_edge_compile_config(),
            )
        refusals = {match[1]: match[2] for match in filter(None, map(_REFUSAL.search, lines))}
        return Lowered(edge=edge, refusals=refusals)


def _decomposed_at_once(program: ExportedProgram) -> ExportedProgram:
    """ExecuTorch takes three traces for this."""
    table = _default_decomposition_table()
    for op in XnnpackPartitioner().ops_to_not_decompose(program)[0]:
        if op is not torch.ops.aten.silu.default:  # XNNPACK takes that only in fp16
            table.pop(op, None)
    return program.run_decompositions(table)


def _config(precision: str, per_channel: bool, observer: Any) -> Any:
    if XNNPACK.precision(precision).kind == "dynamic":  # its kernels are per channel only
        return get_symmetric_quantization_config(is_per_channel=True, is_dynamic=True)
    config = get_symmetric_quantization_config(is_per_channel=per_channel)
    activation = dataclasses.replace(
        config.input_activation, observer_or_fake_quant_ctr=observer.with_args(eps=_SMALLEST_SCALE)
    )
    return dataclasses.replace(config, input_activation=activation, output_activation=activation)


BACKEND = Xnnpack()
