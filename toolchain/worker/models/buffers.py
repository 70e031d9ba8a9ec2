"""A module's buffers, each under one name however many modules hold it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


class Buffers:
    def __init__(self, model: torch.nn.Module) -> None:
        self._slots: dict[str, list[tuple[dict[str, Any], str]]] = {}
        self.name_of: dict[str, str] = {}  # for each path that leads to one
        first_names: dict[int, str] = {}
        for path, tensor in model.named_buffers(remove_duplicate=False):
            owner, _, key = path.rpartition(".")
            name = self.name_of[path] = first_names.setdefault(id(tensor), path)
            self._slots.setdefault(name, []).append((model.get_submodule(owner)._buffers, key))

    def __iter__(self) -> Iterator[str]:
        return iter(self._slots)

    def __getitem__(self, name: str) -> torch.Tensor:
        holder, key = self._slots[name][0]
        return holder[key]

    def __setitem__(self, name: str, value: torch.Tensor) -> None:
        for holder, key in self._slots[name]:
            holder[key] = value

    @contextmanager
    def noting_writes(self, written: set[str]) -> Iterator[None]:
        before = {name: (self[name], self[name]._version) for name in self}
        yield
        for name, (tensor, version) in before.items():
            if self[name] is not tensor or tensor._version != version:
                written.add(name)
