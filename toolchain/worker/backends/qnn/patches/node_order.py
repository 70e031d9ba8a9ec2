"""QNN's layout pass walks a `set` of graph nodes, whose order follows their memory addresses.

Where a tensor has several users, the pass then inserts its transposes in an order that changes
from run to run, and so does the file. PYTHONHASHSEED does not reach addresses.
"""

import ast
import importlib
import inspect
from textwrap import dedent

from torch.utils._ordered_set import OrderedSet

from toolchain.worker.core.upstream import require_fit

MADE_FOR = {"executorch": ("1.4.0", "1.6.0")}
_PASS = "executorch.backends.qualcomm._passes.layout_transform"


def apply() -> None:
    require_fit("the order of QNN's layout pass", MADE_FOR, _makes_sets_by_name_only)
    vars(importlib.import_module(_PASS))["set"] = OrderedSet


def _makes_sets_by_name_only() -> bool:
    """A set that is written as a comprehension would not go through the replaced name."""
    source = inspect.getsource(importlib.import_module(_PASS).LayoutTransform.traverse)
    return not any(isinstance(it, ast.SetComp) for it in ast.walk(ast.parse(dedent(source))))
