"""A cache and its masks cross the file's border as codes, so that no call converts them."""

from dataclasses import replace
from typing import Any

import torch
from executorch.backends.qualcomm._passes import TagQuantIO
from executorch.backends.qualcomm._passes.build_quant_io import BuildQuantIo
from executorch.backends.qualcomm._passes.qnn_pass_manager import get_qnn_pass_manager_cls
from executorch.backends.qualcomm.utils import constants
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.passes import MemoryPlanningPass
from torch.fx import Graph, Node

from toolchain.worker.graph.nodes import op_name
from toolchain.worker.graph.program import Methods, Program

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


def passes_for(methods: Methods, dtype: torch.dtype) -> dict[str, Any]:
    """The lowering's passes for each method, with the one that marks those tensors."""
    held, jobs = {name for it in methods.values() for name in it.held}, {}
    for name, program in methods.items():
        jobs[name] = job = get_qnn_pass_manager_cls().get_capture_program_passes()
        job[TagQuantIO][constants.QCOM_PASS_ACTIVATE_KEY] = True
        arguments = job[TagQuantIO][constants.QCOM_PASS_ARGS_KWARGS_DEFAULTS_KEY]
        arguments["get_quant_io_dtype_fn"] = _Marks(program, held, dtype)
    return jobs


class _Marks:
    def __init__(self, program: Program, held: set[str], dtype: torch.dtype) -> None:
        self._are_codes = [it in held or it in program.masks for it in program.inputs]
        self._count, self._dtype = len(program.held), dtype
        self._marked: dict[Graph, set[Node]] = {}

    def __call__(self, node: Node) -> torch.dtype | None:
        if (graph := node.graph) not in self._marked:
            inputs = [it for it in graph.nodes if it.op == "placeholder"][-len(self._are_codes) :]
            given = (it for it, is_one in zip(inputs, self._are_codes, strict=True) if is_one)
            self._marked = {graph: {*given, *graph.output_node().args[0][-self._count :]}}
        return self._dtype if node in self._marked[graph] else None


def in_the_apps_memory(config: ExecutorchBackendConfig) -> ExecutorchBackendConfig:
    """The runner brings the memory of all inputs and outputs, which the NPU can then share."""
    planning = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    return replace(config, memory_planning_pass=planning, passes=[BuildQuantIo()])
