"""The float model or the quantized graph, in torch."""

from collections.abc import Mapping

import torch
from torch.fx import GraphModule

from toolchain.worker.calls import Call
from toolchain.worker.graph.kernels import Observe, PinnedInterpreter


class GraphRunner:
    def __init__(
        self, modules: Mapping[str, GraphModule], onednn: bool, observe: Observe | None = None
    ) -> None:
        self._interpreters = {
            name: PinnedInterpreter(module, onednn, observe) for name, module in modules.items()
        }

    def answer(self, call: Call) -> list[torch.Tensor]:
        return self._interpreters[call.method].outputs(call.inputs)
