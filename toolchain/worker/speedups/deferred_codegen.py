"""Every pass has its graph written out as Python and compiled, and hardly any of it is run.

That is a fifth of lowering. Here the code is made when something first looks at it. A stub
function, as in torch's own lazy module, is not enough: tracers read `forward`'s signature.
"""

import weakref
from typing import Any

from torch.fx import GraphModule
from torch.fx.graph import _PyTreeCodeGen

_recompile_now = GraphModule.recompile
_GENERATED = ("forward", "_code", "_lineno_map", "_prologue_start")


class _OnFirstUse:
    def __init__(self, module: GraphModule, name: str) -> None:
        self._module = weakref.ref(module)
        self._name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        if (module := self._module()) is None:
            raise AttributeError(self._name)
        for name in _GENERATED:
            delattr(type(module), name)
        _recompile_now(module)
        return getattr(owner if instance is None else module, self._name)


def _recompile_later(module: GraphModule) -> None:
    if isinstance(codegen := module.graph._codegen, _PyTreeCodeGen):
        module._in_spec, module._out_spec = (
            codegen.pytree_info.in_spec,
            codegen.pytree_info.out_spec,
        )
    # Each GraphModule has a class of its own, which is where torch keeps `forward` too.
    for name in _GENERATED:
        if name != "forward":
            vars(module).pop(name, None)
        setattr(type(module), name, _OnFirstUse(module, name))
    module._recompile_submodules()


def apply() -> None:
    GraphModule.recompile = _recompile_later
