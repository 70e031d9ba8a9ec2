"""Lowering a small model in this process, without a recipe."""

import json
import os
import tempfile
from pathlib import Path

import torch

from toolchain.catalog.backends import BACKENDS
from toolchain.protocol import GRAPHS_FILE
from toolchain.protocol.signatures import FORWARD
from toolchain.worker.core.calls import inputs_digest
from toolchain.worker.core.work_folder import WorkFolder
from toolchain.worker.data.samples import Samples
from toolchain.worker.export import stored
from toolchain.worker.export.methods import export_methods
from toolchain.worker.lowering.emit import emit
from toolchain.worker.lowering.output_forms import output_forms
from toolchain.worker.models.building import build_model
from toolchain.worker.passes.applying import Quantizing
from toolchain.worker.process.context import Context
from toolchain.worker.process.messages import Messenger
from toolchain.worker.stages import trace
from toolchain.worker.stages.set_up import set_up_backend

IMAGE = torch.randn(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
NO_SEARCH = {"search": None, "aim": None}
ANYWHERE = WorkFolder(Path("/"))  # for jobs whose paths are absolute
SDK = {"version": "2.51.0"}


def invocation(reference, **args):
    return {"code": {"reference": reference, "folder": None}, "args": json.dumps(args), "files": {}}


NOISE = {"root": ".", "loader": invocation("tests.fixtures.loaders:Noise")}


def method(inputs=None, dynamic=None, outputs=None):
    return {"inputs": inputs, "dynamic": dynamic or {}, "outputs": outputs}


def model_of(factory, **changes):
    model = {"factory": invocation(factory), "exported": None, "weights": None, "task": ""}
    return model | {"normalization": None, "methods": {FORWARD: method()}} | changes


def draft_of(backend, is_on, options=None, has=(), **changes):
    """With the passes that have no switch, and those whose switch `is_on`."""
    described = BACKENDS[backend]
    precision = described.precision(changes.get("precision", described.precisions[0].name))
    quantization = {"precision": precision.name, "kind": precision.kind, "observer": "min-max"}
    quantization |= {"per_channel": True, "overrides": [], "on_cpu": []} | changes
    passes = [
        {"name": it.name, "options": {o.name: o.default for o in it.options} | (options or {})}
        for it in described.passes
        if precision.kind in it.kinds and it.needs in ("nothing", *has)
        if not it.switch or is_on(it.switch.name)
    ]
    return {"format": 1, "backend": backend, "quantization": quantization, "passes": passes}


def graph_of(
    folder, factory="tests.fixtures.nets:Small", seed=0, backend="qnn", repairs=(), **more
):
    draft = draft_of(backend, repairs.__contains__, **more)
    return {"seed": seed, "model": model_of(factory), "draft": draft}


def exported(built, examples):
    """Through the file in which a build keeps them."""
    signatures = {name: {"inputs": []} for name in examples}
    exports = export_methods(
        built, examples, {"signatures": signatures, "sizes": {}}, [[*examples]]
    )
    with tempfile.NamedTemporaryFile() as file:
        stored.save(exports, built.module, Path(file.name))
        return stored.load(Path(file.name), built.module)


def methods_of(graph, examples=None):
    built = build_model(graph["model"], graph["seed"], ANYWHERE)
    return exported(built, examples or {FORWARD: (IMAGE.clone(),)})


def pte_of(graph, soc="SM8550", examples=None):
    name = graph["draft"]["backend"]
    backend, methods = set_up_backend(name, SDK), methods_of(graph, examples)
    forms, prepared = output_forms(methods), Quantizing(methods, backend, graph["draft"])
    for program in prepared.observe(soc=soc).methods.values():
        program.module(*(it.clone() for it in program.example))
    options = {it.name: it.default for it in BACKENDS[name].options}
    return emit(prepared.calibrate().convert(), soc, options, forms)[0]


def context_in(folder):
    (work := WorkFolder(folder)).stacks.mkdir(exist_ok=True)
    messenger = Messenger(os.open(os.devnull, os.O_WRONLY), 0)
    return Context(
        work=work, out=folder, processes=3, messenger=messenger, limits={"stall_timeout": 2}
    )


def sampled(folder, count):
    context = context_in(folder)
    samples = Samples(NOISE, 0, context)
    calls = [samples.load(index).call for index in range(count)]
    hashes = (inputs_digest(call.inputs) for call in calls)
    drawn = [{"index": n, "id": str(n), "sha256": it} for n, it in enumerate(hashes)]
    return context, drawn, calls


def traced(context, model, samples, driver=None, data=NOISE, recorded=()):
    """Runs that stage, and gives what it found and the parts that later jobs share."""
    common = {"seed": 0, "onednn": False, "model": model}
    job = {"driver": driver, "data": data, "samples": samples, "recorded": list(recorded)}
    job |= {"sizes": [], "checks_the_export": True}
    found = trace.run(common | job, context)
    script = {"seed": 0, "data": data, "driver": driver, "traced": found["traced"]}
    script |= {"recorded": {}, "in_a_row": []}
    return found, {"graphs": common | {"file": GRAPHS_FILE}, "script": script, "sdk": SDK}
