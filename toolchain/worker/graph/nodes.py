"""A graph's node in the user's terms."""

import re

import torch
from torch.fx import GraphModule, Node

from toolchain.protocol.results import Repair

STAYS_FLOAT = "stays_float"  # a key of a node's meta
_FRAME = re.compile(r'File "(.+)", line (\d+), in .*\n(.*)')
# These differ between machines, and the name goes on the record.
_FOLDERS = re.compile(r"^.*/(site-packages|code/[0-9a-f]{64})/")


def module_paths(node: Node) -> list[str]:
    """The user's modules that a node lies in, outermost first."""
    paths = (path for path, _ in node.meta.get("nn_module_stack", {}).values())
    inside = (path.removeprefix("L['self'].") for path in paths)
    return [path.removeprefix("model.") for path in inside if path.startswith("model.")]


def module_of(node: Node) -> str:
    return (module_paths(node) or [""])[-1]


def op_name(node: Node) -> str:
    """`linear` for aten.linear.default."""
    parts = getattr(node.target, "__name__", str(node.target)).split(".")
    return parts[-2] if len(parts) > 1 else parts[0]


def is_float(node: Node) -> bool:
    values = torch.utils._pytree.tree_leaves(node.meta.get("val"))
    return any(isinstance(it, torch.Tensor) and it.is_floating_point() for it in values)


def source_line(node: Node) -> str | None:
    return line_in(node.meta.get("stack_trace") or "")


def line_in(stack: str) -> str | None:
    """The innermost line of the model's own code, as `nets.py:12: y = x + 1`."""
    named = [(_FOLDERS.sub("", file), n, text.strip()) for file, n, text in _FRAME.findall(stack)]
    own = [it for it in named if not it[0].startswith(("torch/", "toolchain/", "/", "<"))]
    return "{}:{}: {}".format(*own[-1]) if own else None


def described(node: Node) -> str:
    """As in `pad in encoder.stem, at nets.py:12: y = F.pad(x, (1, 1))`."""
    where = f"{op_name(node)} in {module_of(node) or 'the model'}"
    return f"{where}, at {line}" if (line := source_line(node)) else where


def repair_of(name: str, node: Node, detail: str) -> Repair:
    return Repair(repair=name, module=module_of(node), node=node.name, detail=detail)


def follows_inputs(module: GraphModule) -> set[Node]:
    """The nodes whose values depend on the model's inputs."""
    found: set[Node] = set()
    for node in module.graph.nodes:
        if node.op == "placeholder" or not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found
