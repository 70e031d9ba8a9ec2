"""The same names as in `toolchain.progress`."""

from toolchain.progress import Progress, Unit, Update

__all__ = ["Progress", "Unit", "Update"]
