"""Refusing what no key of the cache covers: the network, and code from anywhere else."""

import os
import socket
import sys
from importlib.machinery import ExtensionFileLoader, SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from typing import Any, NoReturn
from zipimport import zipimporter

import toolchain
from toolchain.worker.core.errors import HOW_TO_DECLARE_CODE, Refused
from toolchain.worker.core.work_folder import WorkFolder


def refuse_network() -> None:
    """The container has no network. Say so by name, and the same without a container."""

    def refuse(host: object, *_: object, **__: object) -> NoReturn:
        raise Refused(
            f"this code reaches for the network ({host}), which a build does not have. Declare "
            "the file as a source (`model.weights`, `model.files` or `data.files`), and turn the "
            "download off, for example with `weights: null` or `pretrained: false`."
        )

    def guarded(connect: Any) -> Any:
        return lambda self, address: (
            connect(self, address) if self.family == socket.AF_UNIX else refuse(address)
        )

    socket.getaddrinfo = socket.gethostbyname = refuse
    for name in ("connect", "connect_ex"):
        setattr(socket.socket, name, guarded(getattr(socket.socket, name)))


def refuse_outside_imports(work: WorkFolder) -> None:
    """The work folder holds the user's code and the sources, all under their hashes."""
    places = [work.root, work / "packages", Path(sys.prefix), Path(toolchain.__file__).parent]
    places += work.root.glob("inputs/*/*")
    allowed = (*places, *(place.resolve() for place in places))

    def guarded(create: Any) -> Any:
        def create_module(loader: Any, spec: Any) -> Any:
            file = Path(os.path.abspath(spec.origin))  # noqa: PTH100
            if not any(
                file.is_relative_to(it) or file.resolve().is_relative_to(it) for it in allowed
            ):
                raise Refused(
                    f"this code imports {file}, which is in neither the recipe's code nor the "
                    f"lock, so an edit to it would go unnoticed. {HOW_TO_DECLARE_CODE}"
                )
            return create(loader, spec)

        return create_module

    for loader in (SourceFileLoader, SourcelessFileLoader, ExtensionFileLoader, zipimporter):
        loader.create_module = guarded(loader.create_module)  # type: ignore[method-assign]
