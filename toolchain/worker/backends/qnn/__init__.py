"""Qualcomm's NPU, through the HTP compiler."""

import re
from contextlib import nullcontext
from functools import partial
from typing import Any

from executorch.backends.qualcomm.partition import qnn_partitioner
from executorch.backends.qualcomm.quantizer.quantizer import ModuleQConfig, QnnQuantizer, QuantDtype
from executorch.backends.qualcomm.serialization.qc_schema import (
    QcomChipset,
    QnnExecuTorchHtpPerformanceMode,
)
from executorch.backends.qualcomm.utils import utils
from executorch.backends.qualcomm.utils.check_qnn_version import get_sdk_build_id
from executorch.exir import ExecutorchBackendConfig
from torch.fx import GraphModule, Node

from toolchain.catalog.backends.qnn import PERFORMANCE_MODES, QNN
from toolchain.protocol.jobs import LockedSdk, Quantization
from toolchain.worker.backends.base import Backend, Lowered, captured_log
from toolchain.worker.backends.qnn import speedups, traffic
from toolchain.worker.backends.qnn.patches import (
    node_order,
    separate_methods,
    stamp,
    whole_integers,
)
from toolchain.worker.core.errors import RecipeMismatch, backend_faults
from toolchain.worker.core.upstream import apply_speedups
from toolchain.worker.graph.nodes import is_float, op_name
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.program import Methods, modules_of
from toolchain.worker.process.held_output import held_errors

# A SoC decides what is valid, never how a graph is annotated, so one calibration serves all.
_MOST_CAPABLE_SOC = "SM8750"
_REFUSAL = re.compile(r"\] (\S+) \| (?!True|Forced Passed)(.+)")


class Qnn(Backend):
    def set_up(self, sdk: LockedSdk | None) -> None:
        assert sdk
        apply_speedups(speedups.__name__, speedups.MADE_FOR)
        if not is_release(reported := get_sdk_build_id(), sdk["version"]):
            raise RecipeMismatch(
                f"`toolchain.qnn` says {sdk['version']}, and its library reports {reported}. "
                "Correct the version, or point the source at that SDK."
            )
        node_order.apply()
        whole_integers.apply()

    def quantizer(
        self, quantization: Quantization, observer: Any, overrides: Overrides, soc: str | None
    ) -> Any:
        def config(precision: str) -> ModuleQConfig:
            return ModuleQConfig(
                QuantDtype[f"use_{precision}"],
                is_conv_per_channel=quantization["per_channel"],
                is_linear_per_channel=quantization["per_channel"],
                act_observer=observer,
            )

        def is_at(precision: str, node: Node) -> bool:
            return overrides.precision_of(node) == precision

        result = QnnQuantizer(soc_model=QcomChipset[soc or _MOST_CAPABLE_SOC])
        result.default_quant_config = config(quantization["precision"])
        result.set_submodule_qconfig_list(
            [(partial(is_at, precision), config(precision)) for precision in overrides.precisions]
        )
        return result

    def lower(
        self, methods: Methods, quantization: Quantization, soc: str | None, options: dict[str, Any]
    ) -> Lowered:
        shares = options["share_weights"]
        separate_methods.apply(share_weights=shares)
        htp = utils.generate_htp_compiler_spec(
            use_fp16=quantization["kind"] == "float", use_weight_sharing=shares
        )
        if mode := options["performance_mode"]:
            number = PERFORMANCE_MODES.index(mode)
            htp.htp_options.performance_mode = QnnExecuTorchHtpPerformanceMode(number)
        specs = utils.generate_qnn_executorch_compiler_spec(QcomChipset[soc], htp)
        examples = {name: program.example for name, program in methods.items()}
        lack = QNN.why_unsupported(soc, "fp16")
        needs_fp16 = lack and any(_has_float_layers(it.module) for it in methods.values())
        with (
            backend_faults(f"{lack}, and a layer stays in float") if needs_fp16 else nullcontext(),
            captured_log(qnn_partitioner.__name__) as lines,
            held_errors(traffic.CHATTER) as printed,
        ):
            edge = utils.to_edge_transform_and_lower_to_qnn(
                modules_of(methods), examples, traffic.talkative(specs)
            )
        traffic.put_back(specs, edge)
        finish = partial(stamp.tie_to_the_file, headers=stamp.replace_clock_stamps(edge))
        refused = f"the HTP backend refused it; {lack}" if lack else "the HTP backend refused it"
        refusals = {
            match[1]: refused if match[2] == "False" else match[2]
            for match in filter(None, map(_REFUSAL.search, lines))
        }
        config = ExecutorchBackendConfig(segment_alignment=utils.get_qnn_context_binary_alignment())
        return Lowered(
            edge=edge,
            config=config,
            refusals=refusals,
            traffic=traffic.by_method(printed),
            finish=finish,
        )


def _has_float_layers(module: GraphModule) -> bool:
    """Such as an LSTM, which the quantizer passes over."""
    weights = (it for it in module.graph.find_nodes(op="get_attr") if is_float(it))
    return any("quantize" not in op_name(user) for it in weights for user in it.users)


def is_release(build_id: str, version: str) -> bool:
    """A build id is the version, whose fourth part is a date, with the time of day appended."""
    built, wanted = build_id.removeprefix("v").split("."), version.split(".")
    return built[: len(wanted[:3])] == wanted[:3] and built[-1].startswith("".join(wanted[3:]))


BACKEND = Qnn()
