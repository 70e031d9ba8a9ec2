"""Lowering a small model in this process, without a recipe."""

import json

import torch
from safetensors.torch import save_file
from torchao.quantization.pt2e import MinMaxObserver

from toolchain.worker.backends import BACKENDS
from toolchain.worker.graph.quantize import convert, export_for, prepare

IMAGE = torch.randn(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def call(reference, **args):
    return {"code": {"reference": reference, "folder": None}, "args": json.dumps(args), "files": {}}


def graph_of(folder, factory="tests.fixtures.nets:Small", seed=0, **options):
    save_file({"0": IMAGE}, folder / "example")
    quantization = {"backend": "qnn", "precision": "8a8w", "observer": "min-max"}
    quantization |= {"per_channel": True, "overrides": [], "repair_casts": False} | options
    return {
        "seed": seed,
        "onednn": False,
        "model": {"factory": call(factory), "exported": None, "weights": None, "outputs": None},
        "example": str(folder / "example"),
        "quantization": quantization,
        "qnn": {"version": "2.51.0"},
    }


def pte_of(graph, soc="SM8550"):
    prepared = prepare(export_for(graph), graph, MinMaxObserver, soc)
    prepared.module(IMAGE)
    options = graph["quantization"]
    lowered = BACKENDS[options["backend"]].lower(convert(prepared), (IMAGE,), options, soc)
    return lowered.edge.to_executorch(lowered.config).buffer
