"""What an output tells an app: its interface, inputs as a camera gives them, and NPU options."""

import json
import subprocess

import pytest

from tests.in_environment import locked_environment
from tests.project import CPU, FP32, NPU
from tests.voc_tree import png

BALANCED = NPU | {"observer": "min-max", "performance_mode": "balanced"}
NORMALIZE = {"mean": [0.2, 0.5, 0.7], "std": [0.2, 0.3, 0.5]}
PHOTOS = {"source": {"path": "photos"}, "loader": "image-folder", "calibration": 40}
PHOTOS["args"] = {"size": [12, 16], "normalize": NORMALIZE, "pixels": "uint8"}
SEEDED = "import nets, torch\n\ndef build():\n    torch.manual_seed(1)\n    return nets.Small(2)\n"
# An app that knows only interface.json, beside the model with its own normalization.
APP = """
import json, sys, executorch.kernels.quantized, seeded, torch
from executorch.runtime import Runtime
model, found = seeded.build().eval(), {}
mean, std = (torch.tensor(it)[:, None, None] for it in json.loads(sys.argv[1]).values())
for file in json.load(open("dist/small/interface.json"))["files"]:
    (wanted,) = file["methods"]["forward"]["inputs"]
    pixels = torch.tensor([200, 40, 120]) + torch.randint(-30, 30, wanted["shape"])
    program = Runtime.get().load_program("dist/small/" + file["file"])
    (got,) = program.load_method("forward").execute([pixels.to(getattr(torch, wanted["dtype"]))])
    true = model((pixels.permute(0, 3, 1, 2) / 255 - mean) / std).detach()
    found[file["target"]] = float(20 * (true.norm() / (true - got).norm()).log10())
print("\\n" + json.dumps(found))
"""


def put_photos(project):
    for number in range(48):
        colour = [number * step % 200 for step in (37, 91, 53)]
        rows = [
            bytes((it + 3 * x + y) % 256 for x in range(16) for it in colour) for y in range(12)
        ]
        file = project.folder / "photos" / ("cat", "dog")[number % 2] / f"{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(png(rows))


@pytest.mark.parametrize(
    "targets",
    [
        {"npu": BALANCED, "cpu": CPU | {"observer": "min-max"}},
        pytest.param(
            {"npu": BALANCED | {"precision": "16a8w"}, "cpu": FP32},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {
                "npu": BALANCED | {"precision": "fp16"},
                "cpu": CPU | {"precision": "int8-dynamic"},
            },
            marks=pytest.mark.slow,
        ),
    ],
)
def test_an_app_needs_only_the_interface_and_a_cameras_bytes(project, targets):
    put_photos(project)
    (project.folder / "seeded.py").write_text(SEEDED)
    gates = {"max_spill": 0}
    project.recipe(model={"factory": "seeded.py:build"}, data=PHOTOS, targets=targets, gates=gates)
    assert "QNN 2.51.0" in project.build().stdout
    interface = json.loads((project.folder / "dist/small/interface.json").read_text())
    assert interface["labels"] == ["cat", "dog"]
    assert (
        interface["preprocessing"]["layout"] == "NHWC" and "mean" not in interface["preprocessing"]
    )
    npu, cpu = interface["files"]
    assert npu["methods"]["forward"]["inputs"] == [
        {"name": "image", "dtype": "uint8", "shape": [1, 12, 16, 3]}
    ]
    assert (npu["runtime"]["sdks"], cpu["runtime"]["sdks"]) == ({"qnn": "2.51.0"}, {})
    assert "xnnpack_backend" in cpu["runtime"]["libraries"]
    with locked_environment("resnet18") as (python, variables, _):
        variables["PYTHONPATH"] = str(project.folder)
        command = [*python, "-c", APP, json.dumps(NORMALIZE)]
        said = subprocess.check_output(command, cwd=project.folder, env=variables, text=True)
    assert min(json.loads(said.splitlines()[-1]).values()) > 25

    built = project.artifacts()
    assert built["npu"]["partitions"] == 1
    traffic = built["npu"]["traffic"]["forward"]
    assert traffic["read_bytes"] > 0 == traffic["spilled_bytes"] and not built["cpu"]["traffic"]
    assert ", balanced" in project.run("inspect", f"dist/small/{npu['file']}").stdout
    assert "<I>" not in project.log()


@pytest.mark.slow
def test_a_spill_is_warned_of_and_can_be_gated(project):
    (project.folder / "wide.py").write_text(
        "import torch\nfrom torch import nn\n\n"
        "class Wide(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.one, self.two = nn.Conv2d(3, 32, 3, 1, 1), nn.Conv2d(32, 3, 3, 1, 1)\n\n"
        "    def forward(self, image):\n"
        "        features = self.one(image).relu()\n"
        "        return self.two(features * features.mean((2, 3), keepdim=True))\n\n"
        "def images(root):\n    return [(torch.rand(1, 3, 768, 768), None)]\n"
    )
    data = {"loader": "wide.py:images", "calibration": 1, "evaluation": 0}
    recipe = {"model": {"factory": "wide.py:Wide"}, "data": data}
    recipe["targets"] = {"npu": NPU | {"soc": ["QCM6490"]}}
    project.recipe(**recipe)
    assert "each call of forward spills" in project.build().stderr
    spilled = project.artifacts()["npu"]["traffic"]["forward"]["spilled_bytes"]
    project.recipe(**recipe, gates={"max_spill": spilled - 1})
    assert f"spills {spilled:,} bytes" in project.build(status=4).stderr
    project.recipe(**recipe, gates={"max_spill": spilled})
    assert "spills" not in project.build().stderr and project.stages_run() == []
