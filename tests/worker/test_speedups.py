"""No speedup changes a byte."""

import sys
from pathlib import Path

import pytest
import safetensors
import torch
import transformers
from executorch.backends.xnnpack.partition.graphs import bilinear_2d, sdpa
from torch import nn

import toolchain.worker
from tests.worker.forked import in_a_fork
from tests.worker.lowering import graph_of, pte_of
from toolchain.worker import speedups
from toolchain.worker.backends.qnn import speedups as qnn_speedups
from toolchain.worker.backends.xnnpack import speedups as xnnpack_speedups
from toolchain.worker.graph.nodes import op_name

slow = pytest.mark.slow
PACKAGES = {"qnn": [speedups, qnn_speedups], "xnnpack": [speedups, xnnpack_speedups]}

ROUNDING_SHAPES = f"{xnnpack_speedups.__name__}.rounding_shapes"


def speedups_of(backend):
    return [f"{it.__name__}.{name}" for it in PACKAGES[backend] for name in it.MADE_FOR]


def test_every_speedup_is_among_those_tested_here():
    root = toolchain.worker.__path__[0]
    found = {
        ".".join(("toolchain.worker", *it.relative_to(root).with_suffix("").parts))
        for it in Path(root).glob("**/speedups/[!_]*.py")
    }
    alone = {ROUNDING_SHAPES, f"{speedups.__name__}.unmapped_checkpoints"}
    assert found == alone.union(*map(speedups_of, PACKAGES))


class Attention(nn.Module):
    """Views, and ops that QNN keeps whole, such as linear and matmul."""

    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)

    def forward(self, image):
        return self.layer(image.flatten(1, 2))[:, 0].t() * 0.5


class Leftovers(nn.Module):
    """QNN would keep a stack whole, but not one of six axes, so the last decomposition has work."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 4, 3)

    def forward(self, image):
        features = self.convolution(image).relu_()[None]
        return torch.stack([features, features + 1]).flatten(1)


def lowered_with(graph, names):
    for package in (speedups, qnn_speedups, xnnpack_speedups):
        entries = package.MADE_FOR.items()
        package.MADE_FOR = {
            name: it for name, it in entries if f"{package.__name__}.{name}" in names
        }
    file = pte_of(graph)
    assert all(name in sys.modules for name in names)
    return file


@pytest.mark.parametrize(
    ("factory", "backend", "precision"),
    [
        ("tests.fixtures.nets:Small", "qnn", "8a8w"),
        (f"{__name__}:Leftovers", "qnn", "8a8w"),
        ("tests.fixtures.nets:Small", "xnnpack", "int8"),
        pytest.param(f"{__name__}:Attention", "xnnpack", "int8", marks=slow),
        *(
            pytest.param(factory, backend, precision, marks=slow)
            for factory in (f"{__name__}:Attention", "tests.fixtures.nets:Varied")
            for backend, precision in [
                ("qnn", "16a4w"),
                ("qnn", "fp16"),
                ("xnnpack", "int8-dynamic"),
                ("xnnpack", "fp32"),
            ]
        ),
    ],
)
def test_all_speedups_together_change_no_byte(tmp_path, factory, backend, precision):
    graph = graph_of(tmp_path, factory, backend=backend, precision=precision)
    assert in_a_fork(lowered_with, graph, speedups_of(backend)) == in_a_fork(
        lowered_with, graph, []
    )


@slow
@pytest.mark.parametrize(("backend", "precision"), [("qnn", "8a8w"), ("xnnpack", "int8")])
def test_no_speedup_alone_changes_a_byte(tmp_path, backend, precision):
    graph = graph_of(tmp_path, backend=backend, precision=precision)
    plain = in_a_fork(lowered_with, graph, [])
    assert [
        it for it in speedups_of(backend) if in_a_fork(lowered_with, graph, [it]) != plain
    ] == []


def two_linears():
    """The second is wide enough for groups of 4-bit weights."""
    return nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Flatten(1, 2), nn.Linear(64, 8))


def rounded_file(graph, is_sped_up):
    if not is_sped_up:
        xnnpack_speedups.FOR_ROUNDED_WEIGHTS = {}
    file = pte_of(graph)
    assert (ROUNDING_SHAPES in sys.modules) == is_sped_up
    return file


@pytest.mark.parametrize("precision", ["8da4w", pytest.param("8da8w", marks=slow)])
def test_shape_rules_for_the_rounding_ops_change_no_byte(tmp_path, precision):
    options = {"backend": "xnnpack", "precision": precision}
    graph = graph_of(tmp_path, f"{__name__}:two_linears", **options)
    assert in_a_fork(rounded_file, graph, True) == in_a_fork(rounded_file, graph, False)


def decompositions_run(graph):
    from toolchain.worker.speedups import idle_decomposition

    runs, decompose = [], idle_decomposition._decompose
    idle_decomposition._decompose = lambda *args: runs.append(1) or decompose(*args)
    pte_of(graph)
    return len(runs)


@pytest.mark.parametrize(
    ("factory", "count"), [("tests.fixtures.nets:Small", 2), (f"{__name__}:Leftovers", 3)]
)
def test_the_last_decomposition_runs_only_if_something_is_left(tmp_path, factory, count):
    assert in_a_fork(decompositions_run, graph_of(tmp_path, factory)) == count


def ops_of_the_patterns():
    return [
        [{op_name(it) for it in each.graph.nodes if callable(it.target)} for each in patterns]
        for patterns in (sdpa.get_graphs(), bilinear_2d.get_graphs())
    ]


def test_the_xnnpack_patterns_that_are_left_out_could_change_nothing():
    attention, upsampling = in_a_fork(ops_of_the_patterns)
    assert ["_softmax" in ops for ops in attention] == [True] * 2
    assert upsampling == [{"upsample_bilinear2d"}] * 4


def weights_from(folder, is_sped_up):
    from toolchain.worker.models import repository

    torch.set_num_threads(1)  # as a stage does; the loader's threads would race to mend the pool
    transformers.modeling_utils.safe_open = safetensors.safe_open  # other tests load models too
    if not is_sped_up:
        speedups.FOR_HUB_MODELS = {}
    loaded = repository.model(folder, transformers.AutoModel).state_dict()
    assert (transformers.modeling_utils.safe_open is not safetensors.safe_open) == is_sped_up
    return {name: it.numpy().tobytes() for name, it in loaded.items()}


def save_a_checkpoint(folder, inner):
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "vocab_size": 9}
    config = transformers.LlamaConfig(num_hidden_layers=1, intermediate_size=inner, **sizes)
    transformers.LlamaModel(config).bfloat16().save_pretrained(folder)


@pytest.mark.parametrize("inner", [8, 0], ids=["whole", "with empty tensors"])
def test_an_unmapped_checkpoint_gives_the_same_weights(tmp_path, inner):
    in_a_fork(save_a_checkpoint, tmp_path, inner)
    assert in_a_fork(weights_from, tmp_path, True) == in_a_fork(weights_from, tmp_path, False)
