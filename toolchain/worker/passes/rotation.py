"""A few channels of a language model's residual stream are a thousand times as large as the rest.

They take up the stream's whole range, and cutting them ruins the model. But a norm without a gain
gives the same in any orthogonal basis. So each gain is folded into the layers after it, and all
that writes or reads the stream is turned to a basis in which no channel stands out. In float that
changes nothing, and on the phone it costs nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils.weak import WeakIdKeyDictionary

from toolchain.protocol.results import Repair
from toolchain.worker.graph.editing import add_constant, arguments_of
from toolchain.worker.graph.hadamard import rotated
from toolchain.worker.graph.nodes import op_name, repair_of
from toolchain.worker.graph.program import Program
from toolchain.worker.passes.base import Pass, Use

_NORMS = ("rms_norm", "layer_norm")
_KEEPING = ("dropout", "to", "view", "reshape", "contiguous", "alias", "slice")
_TURNED = WeakIdKeyDictionary()  # all methods share each new weight, for as long as the old lives


@dataclass
class _Stream:
    writers: list[Node] = field(default_factory=list)  # linear layers and embeddings
    norms: dict[Node, list[Node]] = field(default_factory=dict)  # with the layers that read each


def rotate_the_stream(program: Program, _: Use) -> list[Repair]:
    module = program.module
    norms = [it for it in module.graph.nodes if op_name(it) in _NORMS]
    stream = _stream_into(norms[-1]) if program.token_outputs and norms else None
    if not stream or not _can_be_turned(stream):
        return []
    is_centred = op_name(norms[-1]) == "layer_norm"

    def written(rows: torch.Tensor) -> torch.Tensor:
        """With a mean of zero, which leaves a layer norm nothing to subtract."""
        return rotated(rows - rows.mean(-1, keepdim=True) if is_centred else rows)

    for writer in stream.writers:
        given = arguments_of(writer)
        if op_name(writer) == "embedding":
            _change(module, given["weight"], written)
        else:
            _change(module, given["weight"], lambda it: written(it.T).T.contiguous())
            if given["bias"]:
                _change(module, given["bias"], written)
    for norm, readers in stream.norms.items():
        _fold(module, norm, readers)
    module.graph.eliminate_dead_code()
    return [repair_of("rotation", norms[-1], "the stream that ends here was rotated")]


def _fold(module: GraphModule, norm: Node, readers: list[Node]) -> None:
    given = arguments_of(norm)
    gain, shift = (it and _value(module, it) for it in (given["weight"], given.get("bias")))
    for reader in readers:
        weight, bias = (arguments_of(reader)[it] for it in ("weight", "bias"))
        if shift is not None:
            moved = (_value(module, weight) @ shift[:, None])[:, 0]
            moved = moved + _value(module, bias) if bias else moved
            own = add_constant(module, reader, torch.nn.Parameter(moved, requires_grad=False))
            reader.args, reader.kwargs = (*reader.args[:2], own), {}
        _change(module, weight, lambda it: rotated(it * gain))
    _change(module, given["weight"], torch.ones_like)
    norm.target, norm.kwargs = torch.ops.aten.rms_norm.default, {}
    norm.args = (given["input"], given["normalized_shape"], given["weight"], given["eps"])


def _value(module: GraphModule, stored: Node) -> torch.Tensor:
    return attrgetter(stored.target)(module).detach()


def _change(module: GraphModule, stored: Node, change: Callable[[torch.Tensor], Any]) -> None:
    owner, _, name = stored.target.rpartition(".")
    if (old := attrgetter(stored.target)(module)) not in _TURNED:
        _TURNED[old] = torch.nn.Parameter(change(old.detach()), requires_grad=False)
    setattr(module.get_submodule(owner), name, _TURNED[old])


def _stream_into(last: Node) -> _Stream | None:
    """None if anything but layers writes it, or anything but norms before layers reads it."""
    stream, found = _Stream(), {last.args[0]: None}
    waiting = [*found]
    for node in waiting:
        if op_name(node) in ("linear", "embedding"):
            stream.writers.append(node)
            sources = []
        elif not (sources := _passed_on_by(node)):
            return None
        for user in _users(node):
            if op_name(user) not in _NORMS:
                if node not in _passed_on_by(user):
                    return None
                sources.append(user)
            elif user.args[0] is not node or not (readers := _layers_after(user)):
                return None
            else:
                stream.norms[user] = readers
        waiting += (it for it in dict.fromkeys(sources) if it not in found)
        found |= dict.fromkeys(sources)
    return stream


def _users(node: Node) -> list[Node]:
    return [it for it in node.users if not op_name(it).startswith("_assert")]


def _passed_on_by(node: Node) -> list[Node]:
    """The inputs of an op that treats all channels alike."""
    name, inputs = op_name(node) if node.op == "call_function" else "", node.all_input_nodes
    if name == "add":
        return inputs if all(isinstance(it, Node) for it in node.args) else []
    if name == "mul":
        whole = [it for it in inputs if it.meta["val"].numel() > 1]
        return whole if len(whole) == 1 and node.args[0] is not node.args[1] else []
    is_kept = name in _KEEPING and inputs[0].meta["val"].shape[-1:] == node.meta["val"].shape[-1:]
    return inputs[:1] if is_kept else []


def _layers_after(node: Node) -> list[Node] | None:
    layers = []
    for user in _users(node):
        if op_name(user) == "linear" and user.args[0] is node:
            layers.append(user)
        elif op_name(user) in _KEEPING and _passed_on_by(user) and (later := _layers_after(user)):
            layers += later
        else:
            return None
    return layers


def _can_be_turned(stream: _Stream) -> bool:
    """Each weight has to be stored, and to serve one place only."""
    nodes = [*stream.writers, *stream.norms, *(it for each in stream.norms.values() for it in each)]
    given = [arguments_of(it) for it in nodes]
    stored = [it["weight"] for it in given] + [it["bias"] for it in given if it.get("bias")]
    return (
        len({op_name(it) for it in stream.norms}) == 1
        and all(len(arguments_of(it)["normalized_shape"]) == 1 for it in stream.norms)
        and all(it and it.op == "get_attr" and len(it.users) == 1 for it in stored)
        and len({it.target for it in stored}) == len(stored)
    )


PASS = Pass(on_float=rotate_the_stream)
