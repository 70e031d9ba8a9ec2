"""A folder in which upstream's script and ptebuild get the same photos, weights and wheels."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import yaml

from benchmarks.measuring import Measured, measure
from tests.voc_tree import noise_png
from toolchain.catalog.backends.qnn import SDK
from toolchain.executors.container import DockerExecutor
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.locking import current_lock
from toolchain.progress import Progress
from toolchain.recipe.load import load_recipe, merge
from toolchain.store.cache import Cache
from toolchain.store.sources import SourceStore

WEIGHTS = "torch/hub/checkpoints/deeplabv3_resnet101_coco-586e9e4e.pth"
VOC = "upstream/voc_image"
SCRIPT = "executorch.examples.qualcomm.scripts.deeplab_v3"
AS_ON_INTEL = (
    "import runpy; from executorch.backends.qualcomm.utils import qnn_sdk_setup; "
    f"qnn_sdk_setup._vendor_is_amd = False; runpy.run_module({SCRIPT!r}, run_name='__main__')"
)
DEEPLAB = {
    "extends": "deeplabv3-voc",
    "toolchain": {"packages": ["transformers"]},  # the upstream script imports it
    "model": {"weights": {"path": WEIGHTS}},
    "data": {"source": {"path": VOC}, "evaluation": 0},
    "gates": {"min_sqnr_db": None},
}
PHOTOS = {
    "model": {"factory": "torchvision.models:resnet18"},
    "data": {"loader": "image-folder", "args": {"size": 224}, "evaluation": 0},
    "targets": {"npu": {"backend": "qnn", "soc": "SM8550"}},
}


class Workbench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "cache").mkdir()
        for part in ("environments", "qnn", "downloads", "unpacked", "mutexes"):
            (folder / "cache" / part).symlink_to(Cache.default().folder(part))
        self.variables = os.environ | {"PTEBUILD_CACHE_DIR": str(folder / "cache")}
        # An installed ptebuild has its bytecode; a checkout gets it here.
        self.variables |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/pyc"}

    def set_up(self, voc_root: Path, weights: Path | None, with_image: bool = True) -> None:
        source, voc = voc_root / "VOCdevkit/VOC2012", self.folder / VOC / "VOCdevkit/VOC2012"
        ids = (source / "ImageSets/Segmentation/val.txt").read_text().split()[:100]
        for part, suffix in (("JPEGImages", "jpg"), ("SegmentationClass", "png")):
            (voc / part).mkdir(parents=True)
            for name in ids:
                shutil.copyfile(source / part / f"{name}.{suffix}", voc / part / f"{name}.{suffix}")
        (voc / "ImageSets/Segmentation").mkdir(parents=True)
        (voc / "ImageSets/Segmentation/val.txt").write_text("\n".join(ids) + "\n")
        loaded = load_recipe(self.recipe("set-up", DEEPLAB | {"model": {"weights": None}}))
        store = SourceStore(Cache.default(), Progress())
        inputs = Inputs(loaded.recipe, current_lock(loaded, store), {}, {}, store)
        installer = inputs.installer(self.folder)
        self.python = installer.prefix / "bin/python"
        self.packages = installer.packages
        inputs.lay_out(["qnn"], self.folder)
        if with_image:
            DockerExecutor().image(installer)
        (self.folder / WEIGHTS).parent.mkdir(parents=True)
        if weights:
            shutil.copyfile(weights, self.folder / WEIGHTS)
        else:
            script = Path(__file__).with_name("seeded_weights.py")
            subprocess.run([self.python, "-B", script, voc_root, self.folder / WEIGHTS], check=True)

    def recipe(self, name: str, values: dict) -> Path:
        path = self.folder / f"{name}.yaml"
        path.write_text(yaml.safe_dump(values))
        return path

    def run(self, label: str, command: list, variables: dict[str, str]) -> Measured:
        log = self.folder / "last.log"
        result = measure(command, log, variables)
        if result.status:
            sys.exit(f"{label} failed:\n{log.read_text()[-3000:]}")
        print(f"{label}: {result.seconds:.2f} s, {result.peak_bytes / 1e9:.2f} GB", flush=True)
        return result

    def upstream(self, soc: str, keeps_onednn: bool) -> Measured:
        script = [self.python, "-B", *(("-c", AS_ON_INTEL) if keeps_onednn else ("-m", SCRIPT))]
        options = ["--compile_only", "--soc_model", soc, "--artifact", "upstream", "--seed", "1"]
        variables = {
            "HOME": str(self.folder),
            "PATH": os.environ["PATH"],
            "PYTHONUSERBASE": str(self.packages),
            "TORCH_HOME": f"{self.folder}/torch",
            "QNN_SDK_ROOT": f"{self.folder}/qnn",
            "LD_LIBRARY_PATH": f"{self.folder}/qnn/{SDK.libraries}",
        }
        label = f"upstream {soc}" + (", with oneDNN left on" if keeps_onednn else "")
        return self.run(label, [*script, *options, "--build_folder", "build-x86"], variables)

    def build(
        self, label: str, values: dict, *flags: str, executor: str = "native"
    ) -> tuple[Measured, dict]:
        recipe = self.recipe("model", values)
        command = [sys.executable, "-m", "toolchain.cli", "build", recipe, "--executor", executor]
        result = self.run(label, [*command, *flags], self.variables)
        manifest = json.loads((self.folder / "dist/model/manifest.json").read_text())
        run, first = manifest["run"], manifest["artifacts"][0]
        stages = [
            f"{it['label']} {it['seconds']:.1f} s" for it in run["stages"] if not it["cached"]
        ]
        print(f"    {', '.join(stages) or 'all cached'}")
        print(f"    {first['bytes']:,} bytes, sha256 {first['sha256'][:12]}")
        return result, manifest

    def photos(self, count: int, calibration: int) -> dict:
        if not (folder := self.folder / f"photos-{count}").exists():
            for number in range(count):
                (folder / str(number % 100)).mkdir(parents=True, exist_ok=True)
                (folder / f"{number % 100}/{number}.png").write_bytes(noise_png(number))
            time.sleep(2)  # a file this young is hashed again
        return merge(
            PHOTOS, {"data": {"source": {"path": folder.name}, "calibration": calibration}}
        )
