"""ptebuild's code. The public names are in `ptebuild`; `build` and `verify` are here too.

The worker imports this package too, so nothing is imported here eagerly.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolchain.api import build, verify

__all__ = ["__version__", "build", "verify"]
__version__ = "0.3.0"


def __getattr__(name: str) -> object:
    if name in ("build", "verify"):
        return getattr(importlib.import_module("toolchain.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
