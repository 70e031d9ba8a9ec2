"""A graph's node in the user's terms."""

import linecache
import re
from types import FrameType

import torch
from torch.fx import GraphModule, Node

from toolchain.protocol.results import Repair

STAYS_FLOAT = "stays_float"  # a key of a node's meta
BIASED_OPS = {"linear", "conv1d", "conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d"}
_PRODUCTS = {"matmul", "mm", "bmm", "addmm", "baddbmm", "einsum"}
LAYERS = BIASED_OPS | _PRODUCTS | {"scaled_dot_product_attention", "lstm", "gru", "embedding"}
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
    return next(("{}:{}: {}".format(*it) for it in _own_frames(stack)), None)


def portable(stack: str) -> str:
    """Just that line, without this machine's folders."""
    return next(('File "{}", line {}, in it\n{}'.format(*it) for it in _own_frames(stack)), "")


def _own_frames(stack: str) -> list[tuple[str, str, str]]:
    named = [(_FOLDERS.sub("", file), n, text.strip()) for file, n, text in _FRAME.findall(stack)]
    return [it for it in reversed(named) if _is_the_models(it[0])]


def line_of(frame: FrameType) -> str | None:
    """As `line_in` gives it, if the frame is of the model's own code."""
    file, number = frame.f_code.co_filename, frame.f_lineno
    if not _is_the_models(name := _FOLDERS.sub("", file)):
        return None
    return f"{name}:{number}: {linecache.getline(file, number).strip()}"


def is_users_file(file: str) -> bool:
    """Whether it came with the recipe, and not with a package."""
    return "/site-packages/" not in file and _is_the_models(_FOLDERS.sub("", file))


def _is_the_models(name: str) -> bool:
    return not name.startswith(("torch/", "toolchain/", "/", "<"))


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


def tail_of(module: GraphModule) -> set[Node]:
    """The last layers, and all else that no layer reads."""
    tail: set[Node] = set()
    for node in reversed(module.graph.nodes):
        if all(it in tail and op_name(it) not in LAYERS for it in node.users):
            tail.add(node)
    return tail
