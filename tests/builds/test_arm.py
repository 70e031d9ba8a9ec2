"""CPU files on Arm: the runner, built against ExecuTorch's aarch64 wheel, under qemu-user."""

import json
import shutil

import pytest

from tests.builds.hub_recipes import in_python
from tests.phone.programs import ARM_COMPILER, ARM_LIBRARIES, link_runner_for_arm
from tests.project import CPU, FP32

pytestmark = pytest.mark.slow
TARGETS = {"static": CPU, "dynamic": CPU | {"precision": "int8-dynamic"}, "float": FP32}
# Prints the SQNR of Arm's answers against those of plain `executorch.runtime` on x86-64.
COMPARE = """
import json, subprocess, sys, executorch.kernels.quantized, torch
from executorch.runtime import Runtime
from toolchain.worker.core.calls import Call, Run
from toolchain.worker.runners.device import read_answers, write_calls
file, *runner = sys.argv[1:]
method = (program := Runtime.get().load_program(file)).load_method("forward")
torch.manual_seed(0)
inputs = [torch.randn(method.metadata.input_tensor_meta(0).sizes()) for _ in range(4)]
runs = [Run([Call("forward", (it,)) for it in inputs], 0)]
with open("calls", "wb") as stream:
    write_calls(runs, False, stream)
subprocess.run([*runner, file, "calls", "answers"], check=True, env={})
with open("answers", "rb") as stream:
    got = torch.cat([it[0] for it in read_answers(runs, stream)])
wanted = torch.cat([method.execute([it])[0] for it in inputs])
print("\\n" + json.dumps(float(20 * (wanted.norm() / (wanted - got).norm()).log10())))
"""


def prepare(project):
    link_runner_for_arm(project.folder / "arm")
    project.recipe(targets=TARGETS)
    project.build()


# Not qemu's default CPU: qemu 7.2 computes its SME instructions wrongly.
@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a76"])
def test_arm_gives_the_answers_that_were_judged(once, project, cpu):
    if not ((qemu := shutil.which("qemu-aarch64")) and shutil.which(ARM_COMPILER)):
        pytest.skip("needs Debian's qemu-user and g++-aarch64-linux-gnu")
    built = once("arm", prepare).folder
    runner, found = [qemu, "-cpu", cpu, "-L", ARM_LIBRARIES, built / "arm/runner"], {}
    for target in TARGETS:
        file = built / f"dist/small/small-{target}.pte"
        found[target] = json.loads(in_python(project.folder, "-c", COMPARE, file, *runner)[-1])
    assert found["static"] == float("inf") and min(found["dynamic"], found["float"]) > 100
