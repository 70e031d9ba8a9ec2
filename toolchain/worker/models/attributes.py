"""A module's plain attributes and globals: which of them a call changes, and putting them back."""

import copy
import sys
from collections import deque
from collections.abc import Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy
import torch

from toolchain.worker.models.scopes import Scope, scopes_around

_DEEPEST = 4
_LONGEST = 10_000  # a longer list or dict is a table, not state
_OF_EVERY_MODULE = vars(torch.nn.Module()).keys() - {"_buffers"}
_NO_HELPERS = (torch.nn.Module, torch.Tensor, dict, Scope, list, type, ModuleType)
_ABSENT = object()


class Attributes:
    def __init__(self, model: torch.nn.Module, with_globals: bool = False) -> None:
        """A loader may share the globals, so keep those only while nothing but the model runs."""
        self._kept: dict[int, tuple[str, Any, Any]] = {}
        self._tensors: list[tuple[str, torch.Tensor]] = []
        self._of_buffers = {id(module._buffers) for module in model.modules()}
        for path, module in model.named_modules():
            self._keep(f"self.{path}".rstrip("."), vars(module), 0)
        for path, scope in scopes_around(model) if with_globals else ():
            self._keep(path, scope, 1)

    def _keep(self, path: str, value: Any, depth: int) -> None:
        if isinstance(value, torch.Tensor):
            self._tensors.append((path, value))
        if isinstance(value, numpy.ndarray) and value.size <= _LONGEST:
            self._kept.setdefault(id(value), (path, value, value.copy()))
        if depth and _is_a_helper(value):
            value = vars(value)
        if (
            not isinstance(value, dict | Scope | list | deque | set | tuple)
            or id(value) in self._kept
        ):
            return
        if len(value) > _LONGEST or depth > _DEEPEST:
            return
        if not isinstance(value, tuple):
            before = dict(value) if isinstance(value, Scope) else copy.copy(value)
            self._kept[id(value)] = path, value, before
        items = value.items() if isinstance(value, dict | Scope) else enumerate(value)
        for key, item in list(items):  # looking at a lazy object can import, and so add to them
            if depth or key not in _OF_EVERY_MODULE:
                self._keep(f"{path}.{key}".removesuffix("._buffers"), item, depth + 1)

    def name_of(self, tensor: torch.Tensor) -> str | None:
        return next((path for path, it in self._tensors if it is tensor), None)

    def changed(self) -> list[str]:
        """Without the buffers that merely hold another tensor now."""
        return [name for name, _ in self._changes()]

    def has_counted(self) -> bool:
        return any(
            isinstance(old, int | float | list | deque | numpy.ndarray)
            for _, old in self._changes()
        )

    def _changes(self) -> Iterator[tuple[str, Any]]:
        """Each with its old value."""
        for path, now, before in self._kept.values():
            if isinstance(now, dict | Scope):
                for key in {**before, **now}:
                    old = before.get(key, _ABSENT)
                    is_a_buffer = id(now) in self._of_buffers and isinstance(old, torch.Tensor)
                    if not (is_a_buffer or _is_same(old, now.get(key, _ABSENT))):
                        yield f"{path}.{key}", old
            elif not _are_same(now, before):
                yield path, before

    def restore(self) -> None:
        for _, now, before in self._kept.values():
            if _are_same(now, before):
                continue
            if isinstance(now, numpy.ndarray):
                now[...] = before
            elif isinstance(now, Scope):
                now.become(before)
            else:
                now.clear()
                (now.update if isinstance(now, dict | set) else now.extend)(before)


def _is_a_helper(value: Any) -> bool:
    """An object of the user's or of a library's own, such as a cache."""
    package = str(type(value).__module__).partition(".")[0]
    is_foreign = package != "torch" and package not in sys.stdlib_module_names
    is_plain = not isinstance(value, _NO_HELPERS)
    return isinstance(value, SimpleNamespace) or (
        is_foreign and is_plain and hasattr(value, "__dict__")
    )


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) in (int, float, str) and one == other)


def _are_same(now: Any, before: Any) -> bool:
    if isinstance(now, numpy.ndarray):
        return bool(now.tobytes() == before.tobytes())
    if isinstance(now, dict | Scope):
        return now.keys() == before.keys() and all(_is_same(now[it], before[it]) for it in now)
    return (
        now == before
        if isinstance(now, set)
        else (len(now) == len(before) and all(map(_is_same, now, before)))
    )
