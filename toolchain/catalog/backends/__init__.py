"""One description for each backend, read by the host and the worker. Standard library only."""

from toolchain.catalog.backends.description import Backend, Sdk
from toolchain.catalog.backends.qnn import QNN
from toolchain.catalog.backends.xnnpack import XNNPACK

BACKENDS: dict[str, Backend] = {backend.name: backend for backend in (QNN, XNNPACK)}


def sdks() -> dict[str, Sdk]:
    return {it.sdk.name: it.sdk for it in BACKENDS.values() if it.sdk}
