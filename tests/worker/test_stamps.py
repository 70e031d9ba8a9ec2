"""Two QNN files with one equal partition, in one process."""

import gc

import pytest
import torch
from torch import nn

from tests.worker.forked import in_a_fork
from tests.worker.lowering import IMAGE, graph_of, pte_of
from toolchain.protocol.signatures import FORWARD
from toolchain.worker.backends.qnn.patches import stamp
from toolchain.worker.core.calls import Call
from toolchain.worker.runners.host import HostRunner


class SharedBackbone(nn.Module):
    """Only the head follows the seed. The op between them stays on the CPU."""

    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(4, 2, 1)
        torch.manual_seed(0)
        self.backbone = nn.Conv2d(3, 4, 3)

    def forward(self, image):
        return self.head(self.backbone(image).erf())


def file_of(graph, is_tied):
    if not is_tied:
        stamp.tie_to_the_file = lambda file, headers: file
    return pte_of(graph)


def second_answers_after_the_first_is_freed(files):
    first, second = map(HostRunner, files)
    call = Call(FORWARD, (IMAGE,))
    first.answer(call)
    (before,) = second.answer(call)
    del first
    gc.collect()
    try:
        return torch.equal(second.answer(call)[0], before)
    except RuntimeError:
        return False


@pytest.mark.parametrize("is_tied", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_freeing_one_file_leaves_the_other_whole(tmp_path, is_tied):
    files = [tmp_path / "first.pte", tmp_path / "second.pte"]
    for seed, file in enumerate(files):
        graph = graph_of(tmp_path, f"{__name__}:SharedBackbone", seed, precision="fp16")
        file.write_bytes(in_a_fork(file_of, graph, is_tied))
    assert in_a_fork(second_answers_after_the_first_is_freed, files) == is_tied
