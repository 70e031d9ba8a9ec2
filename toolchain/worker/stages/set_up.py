"""The first steps of every stage that needs the model."""

from toolchain.protocol.jobs import Graph
from toolchain.worker import speedups
from toolchain.worker.backends.base import Backend
from toolchain.worker.core.determinism import pin_torch
from toolchain.worker.core.upstream import apply_speedups
from toolchain.worker.core.user_code import find
from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.export.methods import Exported, export_model


def backend_and_model(graph: Graph, work: WorkFolder) -> tuple[Backend, Exported]:
    pin_torch()
    backend: Backend = find(graph["backend"]["code"], work)
    apply_speedups(speedups.__name__, speedups.MADE_FOR)
    backend.set_up(graph["backend"]["sdk"])
    return backend, export_model(graph, work)
