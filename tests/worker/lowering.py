"""Lowering a small model in this process, without a recipe."""

import json
import os
from pathlib import Path

import torch
from torchao.quantization.pt2e import MinMaxObserver

from toolchain.catalog.backends import BACKENDS
from toolchain.protocol.signatures import FORWARD
from toolchain.worker.core.calls import inputs_digest, save_groups
from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.data.samples import Samples
from toolchain.worker.passes.applying import convert, prepare
from toolchain.worker.process.context import Context
from toolchain.worker.process.messages import Messenger
from toolchain.worker.stages.set_up import backend_and_model

IMAGE = torch.randn(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
ANYWHERE = WorkFolder(Path("/"))  # for jobs whose paths are absolute


def invocation(reference, **args):
    return {"code": {"reference": reference, "folder": None}, "args": json.dumps(args), "files": {}}


def method(inputs=None, dynamic=None, outputs=None):
    return {"inputs": inputs, "dynamic": dynamic or {}, "outputs": outputs}


def graph_of(folder, factory="tests.fixtures.nets:Small", seed=0, backend="qnn", **options):
    save_groups({FORWARD: [IMAGE]}, folder / "examples")
    described = BACKENDS[backend]
    precision = described.precision(options.get("precision", described.precisions[0].name))
    quantization = {"precision": precision.name, "kind": precision.kind, "observer": "min-max"}
    quantization |= {"per_channel": True, "overrides": [], "repairs": [], "on_cpu": []} | options
    model = {"factory": invocation(factory), "exported": None, "weights": None, "task": ""}
    model["methods"] = {FORWARD: method()}
    return {
        "seed": seed,
        "onednn": False,
        "model": model,
        "examples": str(folder / "examples"),
        "backend": {
            "code": {"reference": f"{described.worker}:BACKEND", "folder": None},
            "sdk": {"version": "2.51.0"},
        },
        "quantization": quantization,
    }


def pte_of(graph, soc="SM8550"):
    (backend, exported), options = backend_and_model(graph, ANYWHERE), graph["quantization"]
    prepared = prepare(exported.methods, backend, options, MinMaxObserver, soc)
    for program in prepared.methods.values():
        program.module(*program.example)
    lowered = backend.lower(convert(prepared), options, soc)
    return lowered.edge.to_executorch(lowered.config).buffer


def context_in(folder):
    (work := WorkFolder(folder)).stacks.mkdir(exist_ok=True)
    messenger = Messenger(os.open(os.devnull, os.O_WRONLY), 0)
    return Context(
        work=work, out=folder, processes=3, messenger=messenger, limits={"stall_timeout": 2}
    )


def sampled(folder, count):
    context, data = (
        context_in(folder),
        {"root": ".", "loader": invocation("tests.fixtures.loaders:Noise")},
    )
    samples = Samples(data, 0, context)
    calls = [samples.load(index).call for index in range(count)]
    hashes = (inputs_digest(call.inputs) for call in calls)
    drawn = [{"index": n, "id": str(n), "sha256": it} for n, it in enumerate(hashes)]
    return context, data, drawn, calls
