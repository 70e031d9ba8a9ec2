"""Tensors nested in lists, tuples and mappings: naming them, nesting them again, storing them."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch.utils import _pytree as pytree

from toolchain.worker.core.errors import InputError


class Fields(dict[str, Any]):
    """Stands for a named tuple, a dataclass or a ModelOutput, which the file does not know."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the outputs are {', '.join(self)}, and none is {name}")
        return self[name]

    def __missing__(self, position: int | slice) -> Any:
        if isinstance(position, str):
            raise KeyError(position)
        return tuple(self.values())[position]


class _Record(Fields):
    """A named tuple unpacks to its values."""

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values())


for _kind in (Fields, _Record):
    pytree.register_pytree_node(
        _kind,
        pytree._dict_flatten,
        lambda values, keys, kind=_kind: kind(zip(keys, values, strict=True)),
        serialized_type_name=f"ptebuild.{_kind.__name__}",
        flatten_with_keys_fn=pytree._dict_flatten_with_keys,
    )


def _is_leaf(value: Any) -> bool:
    return type(value) not in (list, tuple, Fields, _Record)


def _plain(value: Any) -> Any:
    """Without the user's own containers, which the stages that read it back do not import."""
    if pytree.is_namedtuple_instance(value):
        value = _Record(value._asdict())
    elif isinstance(value, tuple | list):
        value = tuple(value) if isinstance(value, tuple) else list(value)
    elif _is_leaf(value) and (isinstance(value, Mapping) or dataclasses.is_dataclass(value)):
        value = Fields(value if isinstance(value, Mapping) else vars(value))
    return value if _is_leaf(value) else pytree.tree_map(_plain, value, is_leaf=_is_leaf)


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each with its name, such as `aux.0`."""
    for path, leaf in pytree.tree_leaves_with_path(_plain(value), _is_leaf):
        keys = (str(it.idx if isinstance(it, pytree.SequenceKey) else it.key) for it in path)
        yield ".".join([name, *keys] if name else keys) or "0", leaf


def named_tensors(value: Any) -> dict[str, torch.Tensor]:
    return {name: it for name, it in leaves(value) if isinstance(it, torch.Tensor)}


def outline(value: Any, leaf: Callable[[str, Any], Any], name: str = "") -> Any:
    """The nesting as JSON, with what `leaf` makes of each name and value."""
    structure = pytree.treespec_dumps(pytree.tree_structure(_plain(value), _is_leaf))
    return [structure, [leaf(*it) for it in leaves(value, name)]]


def filled(nesting: Any, leaf: Callable[[Any], Any]) -> Any:
    structure, contents = nesting
    return pytree.tree_unflatten(map(leaf, contents), pytree.treespec_loads(structure))


def save_tree(value: Any, file: Path) -> None:
    """Equal tensors are stored once, such as an encoder's output that every step is given."""
    tensors: dict[str, torch.Tensor] = {}
    names: dict[int, str] = {}

    def stored(name: str, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            if not isinstance(leaf, int | float | str | None):
                raise InputError(
                    f"a result holds a {type(leaf).__name__}; it may hold tensors, numbers and "
                    "text, in lists, tuples and dicts"
                )
            return leaf
        if id(leaf) not in names:
            plain = leaf.detach().clone(memory_format=torch.contiguous_format)
            content = hashlib.sha256(f"{plain.dtype}{plain.shape}".encode())
            content.update(plain.reshape(-1).view(torch.uint8).numpy())
            names[id(leaf)] = content.hexdigest()[:32]
            tensors[names[id(leaf)]] = plain
        return [names[id(leaf)]]

    nesting = json.dumps(outline(value, stored))
    save_file(tensors, file, {"nesting": nesting})


def load_tree(file: Path) -> Any:
    """Equal tensors come back as one object."""
    with safe_open(file, "pt") as opened:
        tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
        nesting = json.loads(opened.metadata()["nesting"])
    return filled(nesting, lambda it: tensors[it[0]] if isinstance(it, list) else it)
