"""The first steps of every stage that needs the model."""

from toolchain.protocol.jobs import Graph
from toolchain.worker import speedups
from toolchain.worker.backends.base import Backend
from toolchain.worker.determinism import pin_torch
from toolchain.worker.graph.export import Exported, export_model
from toolchain.worker.process.work_folder import WorkFolder
from toolchain.worker.upstream import apply_speedups
from toolchain.worker.user_code import find


def backend_and_model(graph: Graph, work: WorkFolder) -> tuple[Backend, Exported]:
    pin_torch()
    backend: Backend = find(graph["backend"]["code"], work)
    apply_speedups(speedups.__name__, speedups.MADE_FOR)
    backend.set_up(graph["backend"]["sdk"])
    return backend, export_model(graph, work)
