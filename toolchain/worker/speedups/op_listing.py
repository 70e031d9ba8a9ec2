"""torch lists the dispatcher's composite ops again for each namespace in each decomposition.

The listing only makes them visible under `torch.ops`, so once is enough. It first happens after
the model is built, when all of its libraries are loaded.
"""

from functools import cache

from torch._export import utils

_list_once = cache(utils._materialize_cpp_cia_ops)


def apply() -> None:
    utils._materialize_cpp_cia_ops = _list_once
