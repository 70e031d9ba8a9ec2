"""The first steps of every stage that needs the model."""

from importlib import import_module

from toolchain.catalog.backends import BACKENDS
from toolchain.protocol.jobs import LockedSdk
from toolchain.worker import speedups
from toolchain.worker.backends.base import Backend
from toolchain.worker.core.determinism import pin_torch
from toolchain.worker.core.upstream import apply_speedups


def set_up_torch() -> None:
    pin_torch()
    apply_speedups(speedups.__name__, speedups.MADE_FOR)


def backend_named(name: str) -> Backend:
    backend: Backend = import_module(BACKENDS[name].worker).BACKEND
    return backend


def set_up_backend(name: str, sdk: LockedSdk | None) -> Backend:
    set_up_torch()
    (backend := backend_named(name)).set_up(sdk)
    return backend
