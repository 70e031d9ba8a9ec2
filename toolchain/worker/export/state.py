"""State: the buffers that a method writes.

Until a method has been lowered, its state is a set of further inputs and outputs, so that no pass
can take it for a weight. `file_buffers` then makes buffers of them again.
"""

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any

import torch
from torch.fx import GraphModule, Node

from toolchain.worker.core.errors import CannotExport
from toolchain.worker.export.aliases import written_by
from toolchain.worker.export.hidden_state import CURE
from toolchain.worker.graph.nodes import described
from toolchain.worker.graph.program import Program
from toolchain.worker.models.attributes import Attributes
from toolchain.worker.models.buffers import Buffers

aten = torch.ops.aten


def _filled(tensor: torch.Tensor, value: float = 0) -> torch.Tensor:
    return torch.full(tensor.shape, value, dtype=tensor.dtype)


# What `zero_` and `fill_` become. QNN fails on an op that reads only its input's shape.
REWRITES = {aten.zero.default: _filled, aten.fill.Scalar: _filled}


def used_buffers(module: GraphModule, buffers: Buffers) -> set[str]:
    paths = (_path(node) for node in module.graph.find_nodes(op="get_attr") if node.users)
    return {buffers.name_of[path] for path in paths if path in buffers.name_of}


def written_buffers(module: GraphModule, buffers: Buffers, model: torch.nn.Module) -> set[str]:
    found = set()
    for writer, stored in _writes(module):
        if _path(stored) not in buffers.name_of:
            tensor = attrgetter(str(stored.target))(module)
            name = Attributes(model, with_globals=True).name_of(tensor) or f"self.{_path(stored)}"
            raise CannotExport(
                f"the model keeps state in {name}, which is not a buffer. It is "
                f"written by {described(writer)}\n{CURE}"
            )
        found.add(buffers.name_of[_path(stored)])
    return found


def _path(stored: Node) -> str:
    return str(stored.target).removeprefix("model.")


def _writes(module: GraphModule) -> Iterator[tuple[Node, Node]]:
    """Each op that changes a stored tensor or a view of one, with that tensor."""
    for node in module.graph.nodes:
        for value in written_by(node):
            while _is_a_view(value):
                value = value.all_input_nodes[0]
            if value.op == "get_attr":
                yield node, value


def _is_a_view(node: Node) -> bool:
    """`to` and `reshape` may or may not be one, so this goes by what they gave."""
    if node.target is aten.lift_fresh_copy.default:  # a list in the code, made anew in each call
        return False
    source = node.args[0] if node.args else None
    values: Any = (node.meta.get("val"), getattr(source, "meta", {}).get("val"))
    are_tensors = all(isinstance(it, torch.Tensor) for it in values)
    return are_tensors and values[0].untyped_storage() is values[1].untyped_storage()


def made_pure(program: Program) -> Program:
    """Takes a method that returns all of its state, and leaves just what it changes."""
    graph = program.module.graph
    for writer, _ in list(_writes(program.module)):  # torch's own note of `self.buffer = value`
        graph.erase_node(writer)
    given = graph.find_nodes(op="placeholder")[len(program.inputs) :]
    for node in list(graph.nodes):
        is_spare = node.target is aten.clone.default and node.args[0] in given
        if is_spare or (node.target is aten.copy.default and _are_alike(*node.args[:2])):
            node.replace_all_uses_with(node.args[0 if is_spare else 1])
    output, count = graph.output_node(), len(program.outputs)
    written = {}
    for name, old, new in zip(program.state, given, output.args[0][count:], strict=True):
        if not _are_alike(old, new):
            raise CannotExport(
                f"the buffer {name} changes its shape or dtype, and a file's state is fixed. Give "
                f"it its full size at first, and write into a part of it. See {described(new)}"
            )
        if new is not old:
            written[name] = new
    output.args = ((*output.args[0][:count], *written.values()),)
    graph.set_codegen(torch.fx.graph.CodeGen())
    graph.eliminate_dead_code()
    program.module.recompile()
    return replace(program, writes=list(written))


def _are_alike(one: Node, other: Node) -> bool:
    forms = [(str(it.meta["val"].shape), it.meta["val"].dtype) for it in (one, other)]
    return forms[0] == forms[1]
