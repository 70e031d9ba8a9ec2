"""The exported methods in a file, so that a build exports its model once.

The file names the model's own weights, and holds only the tensors that export made itself.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import quote, unquote

import torch
from torch._export.serde import serialize as serde
from torch.export import ExportedProgram

from toolchain.protocol.jobs import Graphs
from toolchain.worker.core.calls import dtype_of, plain
from toolchain.worker.core.trees import load_tree, save_tree
from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.export.methods import Export, finished
from toolchain.worker.graph.nodes import portable
from toolchain.worker.graph.program import Methods, Program, copied
from toolchain.worker.models.building import build_model

_NAMES = [it.name for it in fields(Program) if it.name not in ("module", "example", "dynamic")]


class Exported:
    """The user's model, built again, and the graphs that `trace` made of it."""

    def __init__(self, graphs: Graphs, work: WorkFolder) -> None:
        self.built = build_model(graphs["model"], graphs["seed"], work)
        self._file = work / graphs["file"]

    @cached_property
    def _methods(self) -> Methods:
        return load(self._file, self.built.module)

    def methods(self) -> Methods:
        return copied(self._methods)


def save(exports: Mapping[str, Export], model: torch.nn.Module, file: Path) -> None:
    names = {_identity(tensor): name for name, tensor in _weights(model).items()}
    methods = {}
    for name, (program, exported, is_functional, _) in exports.items():
        _rewrite_notes(exported, quote)
        with patch.object(serde, "serialize_torch_artifact", lambda *_: b""):
            graph = serde.serialize(exported).exported_program
        methods[name] = {
            "graph": torch.frombuffer(bytearray(graph), dtype=torch.uint8),
            "tensors": [
                {key: names.get(_identity(it)) or _as_bytes(it) for key, it in each.items()}
                for each in (exported.state_dict, exported.constants)
            ],
            "example": program.example,
            "dynamic": list(program.dynamic.items()),
            "is_functional": is_functional,
            "names": {it: getattr(program, it) for it in _NAMES},
        }
    save_tree(methods, file)


def load(file: Path, model: torch.nn.Module) -> Methods:
    weights, methods = _weights(model), Methods()
    for name, stored in load_tree(file).items():
        tensors = (
            {key: weights[it] if isinstance(it, str) else _tensor(*it) for key, it in each.items()}
            for each in stored["tensors"]
        )
        graph = stored["graph"].numpy().tobytes()
        exported = serde.deserialize(serde.SerializedArtifact(graph, *tensors, None))
        _rewrite_notes(exported, unquote)
        program = Program(
            module=exported.module(check_guards=False),
            # Export takes one tensor that is passed twice for one input, so each is a copy.
            example=tuple(map(plain, stored["example"])),
            dynamic=dict(stored["dynamic"]),
            **stored["names"],
        )
        methods[name] = finished(program, stored["is_functional"])
    return methods


def _rewrite_notes(exported: ExportedProgram, recode: Callable[[str], str]) -> None:
    """torch splits a module's path at commas, and a stack would hold this machine's folders."""
    for module in exported.graph_module.modules():
        for meta in (node.meta for node in module.graph.nodes):
            meta.pop("from_node", None)
            meta["stack_trace"] = portable(meta.get("stack_trace") or "")
            if stack := meta.get("nn_module_stack"):
                meta["nn_module_stack"] = {
                    recode(key): tuple(map(recode, place)) for key, place in stack.items()
                }


def _weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return dict((*model.named_parameters(), *model.named_buffers()))


def _identity(tensor: torch.Tensor) -> object:
    if type(tensor.data) is not torch.Tensor:  # such as weights that torchao has rounded
        return id(tensor)
    is_learned = isinstance(tensor, torch.nn.Parameter)
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, is_learned


def _as_bytes(tensor: torch.Tensor) -> list[Any]:
    """With its strides, which the graph's views rely on."""
    content = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
    layout = [tensor.storage_offset(), [*tensor.shape], [*tensor.stride()]]
    return [content, dtype_of(tensor), layout, isinstance(tensor, torch.nn.Parameter)]


def _tensor(content: torch.Tensor, dtype: str, layout: Any, is_learned: bool) -> torch.Tensor:
    tensor = torch.empty(0, dtype=getattr(torch, dtype))
    tensor.set_(content.clone().untyped_storage(), *layout)
    return torch.nn.Parameter(tensor, requires_grad=False) if is_learned else tensor
