"""Qualcomm's quantizer, with a precision for each layer."""

from functools import partial
from typing import Any

from executorch.backends.qualcomm.quantizer.quantizer import ModuleQConfig, QnnQuantizer, QuantDtype
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from torch.fx import GraphModule, Node

from toolchain.catalog.backends.qnn import QNN
from toolchain.protocol.jobs import Quantization
from toolchain.worker.graph.editing import arguments_of
from toolchain.worker.graph.magnitudes import plain_name
from toolchain.worker.graph.on_cpu import can_hide, hide
from toolchain.worker.graph.overrides import Overrides
from toolchain.worker.graph.work import shape_of

# A SoC decides what is valid, never how a graph is annotated, so one calibration serves all.
_MOST_CAPABLE_SOC = "SM8750"
# With 16-bit weights such a convolution has about 41 dB on the emulator, and with 8-bit ones 49.
_IF_DILATED = {"16a16w": "16a8w"}


class MixingQuantizer(QnnQuantizer):
    def __init__(
        self, quantization: Quantization, observer: Any, overrides: Overrides, soc: str | None
    ) -> None:
        def config(precision: str) -> ModuleQConfig:
            return ModuleQConfig(
                QuantDtype[f"use_{precision}"],
                is_conv_per_channel=quantization["per_channel"],
                is_linear_per_channel=quantization["per_channel"],
                act_observer=observer,
            )

        super().__init__(soc_model=QcomChipset[soc or _MOST_CAPABLE_SOC])
        self._overrides, self._precision = overrides, quantization["precision"]
        self.default_quant_config = config(quantization["precision"])
        static = [it for it in overrides.precisions if QNN.precision(it).kind == "static"]
        static += [_IF_DILATED[it] for it in (self._precision, *static) if it in _IF_DILATED]
        self.set_submodule_qconfig_list([(partial(self._is_at, it), config(it)) for it in static])

    def _is_at(self, precision: str, node: Node) -> bool:
        stated = self._overrides.precision_of(node)
        if _is_dense_and_dilated(node):
            stated = _IF_DILATED.get(stated or self._precision, stated)
        return stated == precision

    def annotate(self, model: GraphModule) -> GraphModule:
        """Only now do the ops have the names by which the search knows them."""
        for node in [it for it in model.graph.nodes if it.op == "call_function"]:
            if (name := self._overrides.precision_of(node)) and QNN.precision(name) == QNN.fallback:
                self.discard_nodes.add(node.name)
                if can_hide(node):
                    hide(node)
        annotated: GraphModule = super().annotate(model)
        return annotated


def _is_dense_and_dilated(node: Node) -> bool:
    if plain_name(node) not in ("conv1d", "conv2d"):
        return False
    given = arguments_of(node)
    is_depthwise = given["groups"] > 1 and shape_of(given["weight"])[1] == 1
    return max(given["dilation"]) > 1 and not is_depthwise
