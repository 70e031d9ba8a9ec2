"""Adding nodes to an exported graph, with the notes that later passes read from each."""

from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

_PLACE = ("nn_module_stack", "stack_trace")


def add_op(before: Node, op: Any, *args: Any, **kwargs: Any) -> Node:
    """It counts as a part of `before`, for overrides and in messages."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(op, args, kwargs)
    with fake_mode_of(before):
        values = map_arg((args, kwargs), lambda source: source.meta["val"])
        node.meta["val"] = op(*values[0], **values[1])
    node.meta |= {key: before.meta[key] for key in _PLACE if key in before.meta}
    return node


def add_constant(module: GraphModule, before: Node, tensor: torch.Tensor) -> Node:
    name = f"repair_constant_{sum(it.startswith('repair_constant_') for it in dir(module))}"
    if isinstance(tensor, torch.nn.Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)
    with module.graph.inserting_before(before):
        node = module.graph.get_attr(name)
    node.meta["val"] = fake_mode_of(before).from_tensor(tensor, static_shapes=True)
    return node


def arguments_of(node: Node) -> dict[str, Any]:
    """By name, with the defaults filled in."""
    parameters = node.target._schema.arguments
    given = dict(zip((it.name for it in parameters), node.args, strict=False))
    return {it.name: it.default_value for it in parameters} | given | dict(node.kwargs)


def fake_mode_of(node: Node) -> Any:
    inputs = node.graph.find_nodes(op="placeholder")
    return inputs[0].meta["val"].fake_mode
