"""Writes in place that another tensor is meant to see, as in `y[..., :2] *= 8`.

A quantizer rounds a tensor into a new one, which cuts a view off from its base. Such a write would
then be lost, so these graphs are exported without ops in place.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves


def _copied(old: torch.Tensor, new: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    typed = new if new.dtype == old.dtype else new.to(old.dtype)
    return typed if str(new.shape) == str(old.shape) else typed.expand(old.shape)


def _joined(
    whole: torch.Tensor,
    part: torch.Tensor,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> Any:
    dim %= whole.dim()
    if any(isinstance(it, torch.SymInt) for it in (whole.shape[dim], start, end, step)):
        return NotImplemented
    size = whole.shape[dim]
    written = range(size)[start:end:step]
    if not written:
        return whole
    if step == 1:
        before = whole.narrow(dim, 0, written.start)
        after = whole.narrow(dim, written.stop, size - written.stop)
        parts = [it for it in (before, part, after) if it.shape[dim]]
        return torch.cat(parts, dim) if len(parts) > 1 else part
    if len(written) * step != size:
        return NotImplemented
    rows = whole.reshape(*whole.shape[:dim], len(written), step, *whole.shape[dim + 1 :])
    return _joined_at(rows, part, dim + 1, written.start).reshape(whole.shape)


def _joined_at(whole: torch.Tensor, part: torch.Tensor, dim: int, index: Any) -> Any:
    if isinstance(index, torch.SymInt):
        return NotImplemented
    return _joined(whole, part.unsqueeze(dim), dim, index, (index + 1) or None)


# A quantized `copy` comes out wrong on QNN. A scatter takes the range of the tensor that it writes
# into, which after a sigmoid is 0 to 1 whatever is written.
REWRITES = {
    torch.ops.aten.copy.default: _copied,
    torch.ops.aten.slice_scatter.default: _joined,
    torch.ops.aten.select_scatter.default: _joined_at,
}


def written_by(node: Node) -> list[Node]:
    """The arguments whose values an op changes."""
    if not hasattr(node.target, "_schema") or node.target is torch.ops.aten.detach_.default:
        return []
    parameters = node.target._schema.arguments
    given = dict(zip((it.name for it in parameters), node.args, strict=False)) | dict(node.kwargs)
    written = (given.get(it.name) for it in parameters if it.alias_info and it.alias_info.is_write)
    return [it for it in tree_leaves(list(written)) if isinstance(it, Node)]


def writes_through_a_view(module: GraphModule) -> bool:
    """Whether a node is read after its memory has been written through another node."""
    holders, outdated = dict[Any, list[Node]](), set[Node]()
    for node in _in_order(module):
        if not outdated.isdisjoint(node.all_input_nodes):
            return True
        for memory in (each for it in written_by(node) for each in _memory_of(it)):
            outdated.update(holders.pop(memory, ()))
        for memory in _memory_of(node):
            holders.setdefault(memory, []).append(node)
    return False


def drop_writes_to_inputs(module: GraphModule) -> None:
    """torch ends a functional graph with these. A file leaves the app's tensors as they are."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        if node.args[0].op == "placeholder":
            node.replace_all_uses_with(node.args[1])
            module.graph.erase_node(node)


def _in_order(module: GraphModule) -> Iterator[Node]:
    """With those of inner graphs, such as that of a `no_grad` block."""
    inner = dict(module.named_children())
    for node in module.graph.nodes:
        if node.op == "get_attr" and isinstance(graph := inner.get(node.target), GraphModule):
            yield from _in_order(graph)
        yield node


def _memory_of(node: Node) -> list[Any]:
    values = tree_leaves(node.meta.get("val"))
    return [it.untyped_storage() for it in values if isinstance(it, torch.Tensor)]
