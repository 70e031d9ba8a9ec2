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


_NESTS: dict[str, Callable[[Any], Any]] = {
    "record": _Record,
    "mapping": Fields,
    "tuple": lambda items: tuple(item for _, item in items),
    "list": lambda items: [item for _, item in items],
}


def _parts(value: Any) -> tuple[str, list[tuple[Any, Any]]] | None:
    if hasattr(value, "_asdict") and not isinstance(value, Fields):
        return "record", list(value._asdict().items())
    if isinstance(value, tuple | list):
        return "tuple" if isinstance(value, tuple) else "list", list(enumerate(value))
    if isinstance(value, Mapping):
        return "record" if isinstance(value, _Record) else "mapping", list(value.items())
    return ("mapping", list(vars(value).items())) if dataclasses.is_dataclass(value) else None


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each with its name, such as `aux.0`."""
    if (parts := _parts(value)) is None:
        yield name or "0", value
    for key, item in parts[1] if parts else ():
        yield from leaves(item, f"{name}.{key}" if name else str(key))


def named_tensors(value: Any) -> dict[str, torch.Tensor]:
    return {name: it for name, it in leaves(value) if isinstance(it, torch.Tensor)}


def outline(value: Any, leaf: Callable[[str, Any], Any], name: str = "") -> Any:
    """The nesting as JSON, with what `leaf` makes of each name and value."""
    if (parts := _parts(value)) is None:
        return {"leaf": leaf(name or "0", value)}
    inner = ((key, f"{name}.{key}" if name else str(key), item) for key, item in parts[1])
    return {parts[0]: [[key, outline(item, leaf, its)] for key, its, item in inner]}


def filled(nesting: Any, leaf: Callable[[Any], Any]) -> Any:
    ((kind, content),) = nesting.items()
    if kind == "leaf":
        return leaf(content)
    return _NESTS[kind]([(key, filled(item, leaf)) for key, item in content])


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
