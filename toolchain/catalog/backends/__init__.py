"""One description for each backend, read by the host and the worker. Standard library only."""

from toolchain.catalog.backends.description import Backend, Precision, Sdk
from toolchain.catalog.backends.qnn import QNN
from toolchain.catalog.backends.xnnpack import XNNPACK
from toolchain.catalog.passes import Pass

__all__ = ["BACKENDS", "Backend", "Pass", "Precision", "sdks"]

BACKENDS: dict[str, Backend] = {backend.name: backend for backend in (QNN, XNNPACK)}


def sdks() -> dict[str, Sdk]:
    return {it.sdk.name: it.sdk for it in BACKENDS.values() if it.sdk}
