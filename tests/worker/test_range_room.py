"""Few samples leave a 16-bit range room for the larger values of others."""

import json

import pytest
import torch

from tests.worker.forked import in_a_fork
from tests.worker.lowering import graph_of, sampled, traced
from toolchain.protocol import RANGES_FILE
from toolchain.worker.stages import plan


def range_of_the_input(folder, precision, count):
    context, drawn, calls = sampled(folder, count)
    job = graph_of(folder, precision=precision)
    asked = {"draft": job["draft"], "samples": drawn, "search": None, "aim": None}
    plan.run(traced(context, job["model"], drawn)[1] | asked, context)
    seen = torch.cat([it.inputs[0] for it in calls]).aminmax()
    return json.loads((folder / RANGES_FILE).read_text())["inputs_0"], [*map(float, seen)]


@pytest.mark.parametrize(
    ("precision", "count", "room"), [("16a8w", 31, 2), ("16a8w", 32, 1), ("8a8w", 4, 1)]
)
def test_only_a_wide_range_from_few_samples_gets_room(tmp_path, precision, count, room):
    found, seen = in_a_fork(range_of_the_input, tmp_path, precision, count)
    assert found == [room * it for it in seen]
