"""The backends. Each is a module that fits `Backend`."""

from toolchain.worker.backends import qnn, xnnpack
from toolchain.worker.backends.base import Backend

BACKENDS: dict[str, Backend] = {"qnn": qnn, "xnnpack": xnnpack}
