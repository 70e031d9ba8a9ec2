"""On an ExecuTorch that a patch was not made for, it is applied only if it still fits."""

import sys

import pytest

from tests.worker.forked import in_a_fork
from tests.worker.lowering import graph_of, pte_of
from toolchain.worker.backends.qnn.patches import stamp
from toolchain.worker.core import upstream
from toolchain.worker.core.errors import RecipeMismatch


def walks_a_set_comprehension(self, node, module):
    return {user for user in node.users if user}


def lowered_on_another_version(graph, change):
    from executorch.backends.qualcomm._passes import insert_io_qdq, layout_transform

    upstream.version = lambda name: "9.9.9"
    if change == "layout pass":
        layout_transform.LayoutTransform.traverse = walks_a_set_comprehension
    if change == "casts":
        del insert_io_qdq.InsertIOQDQ
    if change == "time stamp":
        stamp._MAGIC = b"else"
    file = pte_of(graph)
    assert not [name for name in sys.modules if name.endswith(("idle_passes", "plain_export"))]
    return file


def test_patches_that_still_fit_give_the_same_bytes_without_speedups(tmp_path):
    graph = graph_of(tmp_path, repairs=["casts"])
    assert in_a_fork(lowered_on_another_version, graph, None) == in_a_fork(pte_of, graph)


@pytest.mark.parametrize("change", ["layout pass", "casts", "time stamp"])
def test_a_patch_that_no_longer_fits_is_named_with_the_versions(tmp_path, change):
    graph = graph_of(tmp_path, "tests.worker.test_upstream:one_convolution", repairs=["casts"])
    expected = rf"{change}.* was made for executorch 1\.4\.0 and 1\.6\.0, .* fit executorch 9\.9\.9"
    with pytest.raises(RecipeMismatch, match=expected):
        in_a_fork(lowered_on_another_version, graph, change)
