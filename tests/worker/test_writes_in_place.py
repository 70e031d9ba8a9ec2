"""Models that write in place, or make tensors from lists, through the quantizers into a file."""

import pytest
import torch
from executorch.runtime import Runtime
from torch import nn

from tests.worker.forked import in_a_fork
from tests.worker.lowering import IMAGE, graph_of, invocation, methods_of, pte_of
from toolchain.worker.export.aliases import written_by


def assigns(y, x):
    y[..., :2] = y[..., :2] * 3
    y[:, 2::3].sigmoid_()
    return y


def outgrows_a_sigmoid(y, x):
    y = y.sigmoid()
    y[:, :2] *= 3
    y[:, -1] += 1
    y[:, 1::3] -= 0.5
    return y


def writes_unevenly(y, x):
    y[:, 1::4] *= 2
    y[..., -5:-1] += 1
    return y


def reads_an_earlier_view(y, x):
    part = y[:, :2]
    y.sigmoid_()
    return part + 1


def fills_a_new_tensor(y, x):
    out = torch.zeros_like(y)
    out[:, 0], out[:, 1:3], out[:, 3] = y[:, 1], y[:, 2:4].relu(), 0.5
    return out


def writes_without_gradients(y, x):
    with torch.no_grad():
        y[:, 0] += 2
    return y


def changes_its_input(y, x):
    x[:, 0] *= 2
    return y + x.mean(1, keepdim=True)


def uses_lists(y, x):
    return y[:, [4, 0, 2]] * torch.tensor([1.0, 2.0, 0.5]).view(1, 3, 1, 1) + y.new_tensor([0.5])


def writes_into_a_list(y, x):
    gains = torch.tensor([1.0, 2.0, 0.5, 1.0, 1.0, 1.0])
    gains[0] += 2
    return y * gains[:, None, None]


def has_no_other_reader(y, x):
    y += x.mean(1, keepdim=True)
    return y.flatten(1).relu_()


class Head(nn.Module):
    def __init__(self, tail):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.tail = nn.Conv2d(3, 6, 3, padding=1), globals()[tail]

    def forward(self, x):
        return self.tail(self.layer(x), x)


def graph_with(tail, folder, backend="xnnpack"):
    graph = graph_of(folder, backend=backend)
    graph["model"]["factory"] = invocation(f"{__name__}:Head", tail=tail.__name__)
    return graph


def ops_in_place(graph):
    program = methods_of(graph)["forward"]
    got = program.module(IMAGE.clone())[0]
    return [it.name for it in program.module.graph.nodes if written_by(it)], got.detach()


THROUGH_VIEWS = [
    assigns,
    outgrows_a_sigmoid,
    writes_unevenly,
    reads_an_earlier_view,
    fills_a_new_tensor,
    writes_without_gradients,
    changes_its_input,
    writes_into_a_list,
]


@pytest.mark.parametrize("tail", [*THROUGH_VIEWS, uses_lists, has_no_other_reader])
def test_only_a_graph_that_writes_through_a_view_becomes_functional(tmp_path, tail):
    left, got = ops_in_place(graph_with(tail, tmp_path))
    assert left == (["add_", "relu_"] if tail is has_no_other_reader else [])
    assert torch.equal(got, Head(tail.__name__)(IMAGE.clone()))


def sqnr_of_the_file(graph, tail, soc):
    program = Runtime.get().load_program(pte_of(graph, soc))
    (got,) = program.load_method("forward").execute([IMAGE.clone()])
    wanted = Head(tail.__name__)(IMAGE.clone()).detach()
    return float(20 * (wanted.norm() / (wanted - got).norm()).log10())


@pytest.mark.slow
@pytest.mark.parametrize("tail", [*THROUGH_VIEWS, uses_lists])
@pytest.mark.parametrize(("backend", "soc"), [("qnn", "SM8550"), ("xnnpack", None)])
def test_the_file_keeps_the_write(tmp_path, tail, backend, soc):
    assert in_a_fork(sqnr_of_the_file, graph_with(tail, tmp_path, backend), tail, soc) > 25
