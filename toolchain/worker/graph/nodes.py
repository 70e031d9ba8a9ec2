"""A graph's node in the user's terms."""

from torch.fx import Node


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
