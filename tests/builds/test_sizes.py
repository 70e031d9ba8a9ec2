"""A model that has no one graph for all its sizes."""

import subprocess

import pytest

from tests.in_environment import locked_environment
from tests.project import CPU, NPU

PLAIN_CHECK = """
import sys, torch, method_nets, executorch.kernels.quantized
from executorch.runtime import Runtime

for file in sys.argv[1:]:
    program = Runtime.get().load_program(file)
    for size in (1, 3):
        frames = torch.randn(1, size, 16, generator=torch.manual_seed(size)).clamp(-2, 2)
        (got,) = program.load_method(f"forward_{size}").execute([frames])
        wanted = method_nets.Recurrent()(frames).detach()
        print("\\ndB", float(20 * (wanted.norm() / (wanted - got).norm()).log10()))
"""


@pytest.mark.slow
def test_the_refusal_names_the_layer_and_sizes_are_a_way_out(project):
    project.recipe(
        model={
            "factory": "method_nets.py:Recurrent",
            "methods": {"forward": {"dynamic": {"frames": {1: [1, 4]}}}},
        },
        data={"loader": "method_nets.py:rows", "args": {"lengths": [3, 4]}},
        targets={"any": CPU, "cpu": CPU | {"sizes": [1, 3]}, "npu": NPU | {"sizes": [1, 3]}},
    )
    said = project.build(status=1).stderr
    assert "in layers.0 (GRU), at method_nets.py" in said and "list `sizes`" in said
    refused, *shipped = project.artifacts("small.failed").values()
    assert [it["status"] for it in (refused, *shipped)] == ["error", "passed", "passed"]
    with locked_environment("resnet18") as (python, variables, _):
        command = [
            *python,
            "-c",
            PLAIN_CHECK,
            *(f"dist/small.failed/{it['file']}" for it in shipped),
        ]
        variables["PYTHONPATH"] = str(project.folder)
        said = subprocess.check_output(command, cwd=project.folder, env=variables, text=True)
    figures = [float(it.split()[1]) for it in said.splitlines() if it.startswith("dB")]
    assert len(figures) == 4 and min(figures) > 20, figures
