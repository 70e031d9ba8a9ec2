"""A cache and its masks cross the file's border as codes, so that no call converts them."""

from functools import cache
from itertools import compress
from typing import Any

import torch
from executorch.backends.qualcomm._passes import TagQuantIO
from executorch.backends.qualcomm._passes.qnn_pass_manager import get_qnn_pass_manager_cls
from executorch.backends.qualcomm.utils import constants
from executorch.exir.passes import MemoryPlanningPass
from torch.fx import Graph, GraphModule, Node

from toolchain.worker.core.errors import BackendFault
from toolchain.worker.graph.nodes import op_name
from toolchain.worker.graph.program import Methods, Program

_DELEGATE = torch.ops.higher_order.executorch_call_delegate
_STORED_AS = {(0, 2**8 - 1): torch.uint8, (0, 2**16 - 1): torch.uint16}


def dtype_of_the_codes(methods: Methods) -> torch.dtype | None:
    """Of converted methods. None unless all agree on each tensor; they then exchange floats."""
    held = {name for it in methods.values() for name in it.held}
    forms: dict[object, set[tuple[Any, ...] | None]] = {}
    for method, program in methods.items():
        for name in program.held:
            forms.setdefault(name, set()).add(_form(program.result(name)))
        for name in (it for it in program.inputs if it in held or it in program.masks):
            key = name if name in held else (method, name)
            if readers := program.input(name).users:
                forms.setdefault(key, set()).update(map(_form, readers))
    limits = {it and it[2:4] for each in forms.values() for it in each}
    are_alike = len(limits) == 1 and all(len(it) == 1 for it in forms.values())
    return _STORED_AS.get(limits.pop() or ()) if are_alike else None


def _form(node: Node) -> tuple[Any, ...] | None:
    return node.args[1:] if op_name(node).endswith("quantize_per_tensor") else None


class Codes:
    """Which of a method's inputs and outputs are codes. Without a `dtype`, none is."""

    def __init__(self, program: Program, methods: Methods, dtype: torch.dtype | None) -> None:
        held = {name for it in methods.values() for name in it.held}
        self._inputs = [it in held or it in program.masks for it in program.inputs]
        self._outputs, self.dtype = len(program.held), dtype

    def nodes_of(self, graph: Graph) -> tuple[list[Node], list[Node]]:
        if not self.dtype:
            return [], []
        inputs = [it for it in graph.nodes if it.op == "placeholder"][-len(self._inputs) :]
        return [*compress(inputs, self._inputs)], [*graph.output_node().args[0][-self._outputs :]]

    def lowering_passes(self) -> Any:
        """The usual ones, and the one that tells the compiler of the codes."""
        marked = cache(lambda graph: {it for each in self.nodes_of(graph) for it in each})
        job = get_qnn_pass_manager_cls().get_capture_program_passes()
        job[TagQuantIO][constants.QCOM_PASS_ACTIVATE_KEY] = True
        arguments = job[TagQuantIO][constants.QCOM_PASS_ARGS_KWARGS_DEFAULTS_KEY]
        arguments["get_quant_io_dtype_fn"] = lambda it: (
            self.dtype if it in marked(it.graph) else None
        )
        return job


class InTheAppsMemory(MemoryPlanningPass):
    """The runner brings the memory of all inputs and outputs, which the NPU can then share.

    The codes get their type only now, since the passes before this one trace the graph in floats.
    """

    def __init__(self, codes: Codes) -> None:
        super().__init__(alloc_graph_input=False, alloc_graph_output=False)
        self._codes = codes

    def run(self, module: GraphModule, *more: Any) -> Any:
        inputs, outputs = self._codes.nodes_of(module.graph)
        partners = [user for it in inputs for user in it.users] + [it.args[0] for it in outputs]
        if any(getattr(it, "target", None) is not _DELEGATE for it in partners):
            raise BackendFault("the backend leaves an op that touches the KV cache to the CPU")
        for node in (*inputs, *outputs):
            node.meta["spec"].scalar_type = self._codes.dtype
        for node in outputs:
            node.args[0].meta["spec"][node.args[1]].scalar_type = self._codes.dtype
        return super().run(module, *more)
