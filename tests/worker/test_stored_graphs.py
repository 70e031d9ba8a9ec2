"""The one export of a build, as later stages read it."""

import pytest
import torch
from torch import nn

from tests.worker.lowering import method
from toolchain.protocol.signatures import FORWARD
from toolchain.worker.export import stored
from toolchain.worker.export.methods import export_methods
from toolchain.worker.graph.nodes import module_of
from toolchain.worker.models.building import Built
from toolchain.worker.models.task import Task

ROWS = torch.randn(1, 6, 512)
ODD_NAMES = ("a,b", "c;d", "e(f", "g%2C[")


class Unusual(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.large, self.again = nn.Linear(512, 512), nn.Linear(512, 512)
        self.again.weight = self.large.weight
        self.odd = nn.ModuleDict({name: nn.ReLU() for name in ODD_NAMES})
        self.register_buffer("unsaved", torch.randn(512), persistent=False)
        self.turns = torch.polar(torch.ones(256), torch.randn(256))
        self.turned_table = torch.randn(512, 6).T

    def forward(self, rows):
        rows = self.again(self.large(rows)) * self.unsaved + self.turned_table.T.view(-1)[:512]
        for layer in self.odd.values():
            rows = layer(rows - 0.1)
        with torch.no_grad():
            pairs = torch.view_as_complex(rows.unflatten(-1, (-1, 2))) * self.turns
        return torch.cond(rows.sum() > 0, torch.sin, torch.cos, (torch.view_as_real(pairs),))


def saved(file):
    model = Unusual().eval()
    built, traced = Built(model, {FORWARD: method()}, Task(model)), {"sizes": {}}
    traced["signatures"] = {FORWARD: {"inputs": []}}
    stored.save(export_methods(built, {FORWARD: (ROWS,)}, traced, [[FORWARD]]), model, file)
    return file


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("graphs") / "first")


def test_the_graph_answers_as_the_model_does_with_the_weights_of_a_new_one(file):
    model = Unusual().eval()
    with torch.no_grad():
        model.large.weight.mul_(2)
        assert torch.equal(stored.load(file, model)[FORWARD].module(ROWS)[0], model(ROWS))


def test_the_file_holds_no_weights_and_no_folder_and_is_the_same_each_time(file, tmp_path):
    assert file.stat().st_size < Unusual().large.weight.nbytes / 8
    assert __file__.encode() not in file.read_bytes()
    assert saved(tmp_path / "second").read_bytes() == file.read_bytes()


def test_a_module_keeps_its_name_whatever_is_in_it(file):
    nodes = stored.load(file, Unusual())[FORWARD].module.graph.nodes
    relus = [it for it in nodes if it.target is torch.ops.aten.relu.default]
    assert [module_of(it) for it in relus] == [f"odd.{name}" for name in ODD_NAMES]
