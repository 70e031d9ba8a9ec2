"""The value of a node that depends on no input, such as a weight or a reshaped one."""

from operator import attrgetter
from typing import Any

from torch.fx import GraphModule, Node, map_arg

from toolchain.worker.errors import InputError


def constant_value(module: GraphModule, node: Node) -> Any:
    if node.op == "get_attr":
        return attrgetter(node.target)(module)
    if node.op == "call_module":  # an observer
        return constant_value(module, node.args[0])
    if node.op != "call_function":
        raise InputError(
            f"a weight is computed from the input {node.name}, so it cannot be quantized for "
            "each channel. Set `per_channel: false` on the target."
        )
    args, kwargs = map_arg((node.args, node.kwargs), lambda arg: constant_value(module, arg))
    return node.target(*args, **kwargs)
