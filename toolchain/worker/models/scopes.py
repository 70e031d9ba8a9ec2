"""The places outside a module in which the user's code can keep a value from call to call."""

import inspect
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import torch

from toolchain.worker.graph.nodes import is_users_file


class Scope(MutableMapping[str, Any]):
    """Its variables, without those that Python keeps there for itself."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def _all(self) -> Any:
        return self._owner

    def __iter__(self) -> Iterator[str]:
        return iter([it for it in self._all() if not str(it).endswith("__") and it != "_abc_impl"])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Any:
        return self._all()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._owner[name] = value

    def __delitem__(self, name: str) -> None:
        del self._owner[name]

    def become(self, values: dict[str, Any]) -> None:
        for name in self.keys() - values.keys():
            del self[name]
        self.update({name: it for name, it in values.items() if self.get(name, self) is not it})


class _OfAClass(Scope):
    def _all(self) -> Any:
        return vars(self._owner)

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self._owner, name)


class _OfAClosure(Scope):
    def _all(self) -> Any:
        values = {}
        for name, cell in self._owner.items():
            with suppress(ValueError):  # it has no value yet
                values[name] = cell.cell_contents
        return values

    def __setitem__(self, name: str, value: Any) -> None:
        self._owner[name].cell_contents = value

    def __delitem__(self, name: str) -> None:
        del self._owner[name].cell_contents


def scopes_around(model: torch.nn.Module) -> Iterator[tuple[str, Scope]]:
    """Each with its name. Those of packages are left out, since they hold much and change often."""
    waiting: list[Any] = [it for it in list(sys.modules.values()) if _is_a_users_module(it)]
    for module in model.modules():
        hooks = (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
        waiting += [type(module), *filter(inspect.isroutine, vars(module).values()), *hooks]
    met: dict[int, Any] = {}
    while waiting:
        if id(it := waiting.pop()) not in met:
            met[id(it)] = it
            waiting += _leads_to(it)
            for name, scope in _scopes_of(it):
                yield name, scope
                waiting += (each for each in scope.values() if _may_have_scopes(each))


def _may_have_scopes(value: Any) -> bool:
    return issubclass(type(value), ModuleType | FunctionType | type | staticmethod | classmethod)


def _leads_to(it: Any) -> list[Any]:
    if isinstance(it, ModuleType):
        return [vars(it)] if _is_a_users_module(it) else []
    if isinstance(it, type):
        special = [vars(it).get(name) for name in ("__init__", "__call__")]
        return [*it.__bases__, *special] if _is_a_users_class(it) else []
    if isinstance(it, FunctionType):
        own = [it.__globals__] if is_users_file(it.__code__.co_filename) else []
        return [*own, vars(it).get("__wrapped__")]
    return [getattr(it, "__func__", None)]


def _scopes_of(it: Any) -> Iterator[tuple[str, Scope]]:
    if isinstance(it, dict):
        yield str(it.get("__name__")).removesuffix("_from_recipe"), Scope(it)
    elif isinstance(it, type) and _is_a_users_class(it):
        yield it.__name__, _OfAClass(it)
    elif isinstance(it, FunctionType) and is_users_file(it.__code__.co_filename):
        code, defaults = it.__code__, it.__defaults__ or ()
        names = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
        cells = dict(zip(code.co_freevars, it.__closure__ or (), strict=True))
        yield it.__name__, Scope(vars(it))
        yield (
            it.__name__,
            Scope(dict(zip(names, defaults, strict=False)) | (it.__kwdefaults__ or {})),
        )
        yield it.__name__, _OfAClosure(cells)


def _is_a_users_module(it: Any) -> bool:
    return issubclass(type(it), ModuleType) and is_users_file(vars(it).get("__file__") or "<none>")


def _is_a_users_class(it: type) -> bool:
    """The model's own modules leave `sys.modules` once a loader from another folder is found."""
    module = sys.modules.get(str(it.__module__))
    return module is None or _is_a_users_module(module)
