"""Building a model that a test writes in one line, and running its file."""

import hashlib
from typing import NamedTuple

import torch
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.runtime import Runtime
from torch import nn

from tests.worker.forked import in_a_fork
from tests.worker.lowering import SDK, draft_of, exported, method
from toolchain.catalog.backends import BACKENDS
from toolchain.protocol.signatures import FORWARD
from toolchain.worker.core.calls import Call
from toolchain.worker.models import building
from toolchain.worker.models.task import Task
from toolchain.worker.search import probe
from toolchain.worker.stages.set_up import set_up_backend

_waiting = []  # a fork inherits what cannot be pickled


class Built(NamedTuple):
    fault: str | None
    db: float  # the file against float, for its worst output
    repairs: list[str]
    sha256: str | None
    partitions: int
    file: bytes | None

    def __repr__(self):
        return repr(self[:-1])


class Net(nn.Module):
    def __init__(self, step, **parts):
        super().__init__()
        self.step = step
        for name, part in parts.items():
            (self.register_buffer if torch.is_tensor(part) else self.add_module)(name, part)

    def forward(self, *inputs):
        return self.step(self, *inputs)


def image():
    return torch.randn(1, 3, 8, 8)


def built(make, precision, sample=image, without=(), on_cpu=(), soc="SM8550"):
    _waiting[:] = [make, sample]
    return in_a_fork(_build, precision, without, on_cpu, soc)


def answers(files, inputs, weight_cache=False):
    """From ExecuTorch alone, with all the files loaded in one process before any is called."""
    _waiting[:] = [files, inputs]
    return [[torch.from_numpy(it) for it in each] for each in in_a_fork(_answer, weight_cache)]


def _answer(weight_cache):
    files, inputs = _waiting
    runtime = Runtime.get()
    runtime.backend_registry.set_option("XnnpackBackend", {"weight_cache_enabled": weight_cache})
    programs = [runtime.load_program(it) for it in files]
    methods = [it.load_method(name) for it in programs for name in sorted(it.method_names)]
    return [[it.numpy().copy() for it in method.execute(list(inputs))] for method in methods]


def _build(precision, without, on_cpu, soc):
    make, sample = _waiting
    (described,) = (it for it in BACKENDS.values() if precision in [p.name for p in it.precisions])
    backend = set_up_backend(described.name, SDK)
    torch.manual_seed(0)
    model, samples = make().eval(), [sample() for _ in range(4)]
    calls = [Call(FORWARD, it if isinstance(it, tuple) else (it,)) for it in samples]
    whole = building.Built(model, {FORWARD: method()}, Task(model))
    methods = exported(whole, {FORWARD: calls[0].inputs})
    draft = draft_of(
        described.name, lambda it: it not in without, precision=precision, on_cpu=list(on_cpu)
    )
    seen, emit = [], probe.emit
    probe.emit = lambda *arguments: seen.append(emit(*arguments)) or seen[0]
    soc = soc if described.devices else None
    finding = probe.Probe(backend=backend, soc=soc, onednn=True).examine(methods, draft, calls)
    file = seen[0][0] if seen else None
    return Built(
        fault=finding["fault"],
        db=min((db for _, db in finding["outputs"]), default=-200),
        repairs=[it["repair"] for _, each in seen for it in each["repairs"]],
        sha256=file and hashlib.sha256(file).hexdigest(),
        partitions=len(deserialize_pte_binary(file).program.execution_plan[0].delegates)
        if file
        else 0,
        file=file,
    )
