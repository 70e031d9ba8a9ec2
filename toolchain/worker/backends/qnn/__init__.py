"""Qualcomm's NPU, through the HTP compiler."""

import re
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from executorch.backends.qualcomm.partition import qnn_partitioner
from executorch.backends.qualcomm.serialization.qc_schema import (
    QcomChipset,
    QnnExecuTorchHtpPerformanceMode,
)
from executorch.backends.qualcomm.utils import utils
from executorch.backends.qualcomm.utils.check_qnn_version import get_sdk_build_id
from executorch.exir import ExecutorchBackendConfig
from torch.fx import GraphModule

from toolchain.catalog.backends.qnn import PERFORMANCE_MODES, QNN
from toolchain.protocol.jobs import LockedSdk, Quantization
from toolchain.worker.backends.base import Backend, Lowered, captured_log
from toolchain.worker.backends.qnn import speedups, traffic
from toolchain.worker.backends.qnn.block_layers import as_convolutions
from toolchain.worker.backends.qnn.cache_codes import Codes, InTheAppsMemory, dtype_of_the_codes
from toolchain.worker.backends.qnn.patches import (
    node_order,
    output_order,
    separate_methods,
    stamp,
    whole_integers,
)
from toolchain.worker.backends.qnn.quantizer import MixingQuantizer
from toolchain.worker.core.errors import RecipeMismatch, backend_faults
from toolchain.worker.core.upstream import apply_speedups
from toolchain.worker.graph.nodes import is_float, op_name
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.program import Methods, modules_of
from toolchain.worker.process.held_output import held_errors
from toolchain.worker.runners.emulator import EmulatorRunner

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
        output_order.apply()
        whole_integers.apply()

    def quantizer(
        self, quantization: Quantization, observer: Any, overrides: Overrides, soc: str | None
    ) -> Any:
        return MixingQuantizer(quantization, observer, overrides, soc)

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
        for program in methods.values():
            as_convolutions(program.module)
        held_as = dtype_of_the_codes(methods)
        codes = {name: Codes(it, methods, held_as) for name, it in methods.items() if it.held}
        passes = {name: it.lowering_passes() for name, it in codes.items()} or None
        with (
            backend_faults(f"{lack}, and a layer stays in float") if needs_fp16 else nullcontext(),
            captured_log(qnn_partitioner.__name__) as lines,
            held_errors(traffic.CHATTER) as printed,
        ):
            edge = utils.to_edge_transform_and_lower_to_qnn(
                modules_of(methods), examples, traffic.talkative(specs), passes_job=passes
            )
        traffic.put_back(specs, edge)
        finish = partial(stamp.tie_to_the_file, headers=stamp.replace_clock_stamps(edge))
        refused = f"the HTP backend refused it; {lack}" if lack else "the HTP backend refused it"
        refusals = {
            match[1]: refused if match[2] == "False" else match[2]
            for match in filter(None, map(_REFUSAL.search, lines))
        }
        config = ExecutorchBackendConfig(segment_alignment=utils.get_qnn_context_binary_alignment())
        if codes:
            config.memory_planning_pass = {name: InTheAppsMemory(it) for name, it in codes.items()}
        return Lowered(
            edge=edge,
            config=config,
            refusals=refusals,
            traffic=traffic.by_method(printed),
            held_as=held_as,
            finish=finish,
        )

    def runner(self, file: Path) -> EmulatorRunner:
        return EmulatorRunner(file)


def _has_float_layers(module: GraphModule) -> bool:
    """Such as an LSTM, which the quantizer passes over."""
    weights = (it for it in module.graph.find_nodes(op="get_attr") if is_float(it))
    return any("quantize" not in op_name(user) for it in weights for user in it.users)


def is_release(build_id: str, version: str) -> bool:
    """A build id is the version, whose fourth part is a date, with the time of day appended."""
    built, wanted = build_id.removeprefix("v").split("."), version.split(".")
    return built[: len(wanted[:3])] == wanted[:3] and built[-1].startswith("".join(wanted[3:]))


BACKEND = Qnn()
