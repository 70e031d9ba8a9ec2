"""CPUs, through XNNPACK."""

import dataclasses
import re
from collections.abc import Iterable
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
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e.quantizer import ComposableQuantizer

from toolchain.catalog.backends.xnnpack import XNNPACK
from toolchain.protocol.jobs import LockedSdk, Quantization
from toolchain.protocol.results import Repair
from toolchain.worker.backends.base import Backend, Lowered, captured_log
from toolchain.worker.backends.xnnpack import speedups
from toolchain.worker.backends.xnnpack.passes import (
    integers,
    masks,
    padding,
    rewrites,
    sensitivity,
    weight_names,
)
from toolchain.worker.backends.xnnpack.passes import rounding as weights
from toolchain.worker.backends.xnnpack.patches import shared_dynamic_input
from toolchain.worker.core.calls import Call
from toolchain.worker.core.upstream import apply_speedups
from toolchain.worker.graph.nodes import STAYS_FLOAT
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.program import Methods, Program
from toolchain.worker.passes.scales import IS_SCALED, fold_scales
from toolchain.worker.passes.shared_layers import (
    separate_shared_biases,
    separate_shared_weights,
)

_REFUSAL = re.compile(r"WhyNoPartition: Node (\S+) was not partitioned because (.+?)\.?$")
_SMALLEST_SCALE = 2**-12  # as in XNNPACK's own configuration
_SMALLEST_FOLDED_SCALE = 2**-32


class Xnnpack(Backend):
    def set_up(self, sdk: LockedSdk | None) -> None:
        apply_speedups(speedups.__name__, speedups.MADE_FOR)

    def repair(self, program: Program, options: Quantization) -> list[Repair]:
        repairs = masks.keep_masks_in_float(program) if "masks" in options["repairs"] else []
        if "integers" in options["repairs"] and options["kind"] == "static":
            repairs += integers.keep_integers_exact(program)
        if "scales" in options["repairs"]:
            repairs += fold_scales(program, options)
        if "shared_layers" in options["repairs"] and options["kind"] != "float":
            # The quantizer skips a convolution whose bias it has met, and that file does not load.
            is_static = options["kind"] == "static"
            repairs += separate_shared_weights(program.module, of_biased_convolutions=is_static)
        if "group_size" in options:
            weights.products_as_linears(program.module, options)
        return repairs

    def keep_in_float(self, node: Node) -> None:
        node.meta[STAYS_FLOAT] = True

    def adjust_observers(self, module: GraphModule, options: Quantization) -> None:
        super().adjust_observers(module, options)
        # Weights that took in a small scale would otherwise be rounded to zero.
        for weight in (it.args[1] for it in module.graph.nodes if IS_SCALED in it.meta):
            if weight.op == "call_module" and options["per_channel"]:
                module.get_submodule(weight.target).eps.fill_(_SMALLEST_FOLDED_SCALE)

    def rounded_layers(self, module: GraphModule, options: Quantization) -> object:
        layers = weights.layers(module, options) if "group_size" in options else ()
        return [(node.name, bits) for node, _, bits in layers]

    def sensitivities(
        self, methods: Methods, options: Quantization, calls: Iterable[Call]
    ) -> dict[str, float]:
        return sensitivity.sensitivities(methods, options, calls)

    def round_weights(
        self, methods: Methods, options: Quantization, sensitivities: dict[str, float]
    ) -> tuple[Methods, list[Repair]]:
        if "group_size" not in options:
            return methods, []
        nodes = (node for it in methods.values() for node in it.module.graph.nodes)
        if not any(getattr(node.target, "namespace", None) == "torchao" for node in nodes):
            apply_speedups(speedups.__name__, speedups.FOR_ROUNDED_WEIGHTS)
        return weights.round_weights(methods, options, sensitivities)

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
            return own == precision and STAYS_FLOAT not in node.meta

        parts = [
            XNNPACKQuantizer()
            .set_global(_config(precision, options["per_channel"], observer))
            .set_filter_function(partial(is_at, precision))
            for precision in dict.fromkeys([*overrides.precisions, options["precision"]])
            if (it := XNNPACK.precision(precision)).kind != "float" and not it.weight_bits
        ]
        return ComposableQuantizer(parts) if len(parts) > 1 else next(iter(parts), None)

    def lower(self, methods: Methods, options: Quantization, soc: str | None) -> Lowered:
        for program in methods.values():
            shared_dynamic_input.separate_readers(program.module)
        programs = {name: _decomposed_at_once(it.exported()) for name, it in methods.items()}
        with (
            captured_log("executorch.backends.xnnpack.partition") as lines,
            weight_names.named_by_their_packing("shared_layers" in options["repairs"]) as repairs,
        ):
            edge = to_edge_transform_and_lower(
                programs,
                transform_passes=get_transform_passes(),
                partitioner=[XnnpackPartitioner()],
                compile_config=get_xnnpack_edge_compile_config(),
            )
        refusals = {match[1]: match[2] for match in filter(None, map(_REFUSAL.search, lines))}
        return Lowered(edge=edge, refusals=refusals, repairs=repairs)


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
