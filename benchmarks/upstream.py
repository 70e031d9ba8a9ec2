"""ExecuTorch's own DeepLabV3 script beside `ptebuild build`, as ratios in one run.

    .venv/bin/python -m benchmarks.upstream VOC_ROOT [--weights FILE]

VOC_ROOT holds VOCdevkit with at least 100 val photos. Both sides get the same photos, weights and
wheels. It takes about 35 minutes on two cores; run nothing else meanwhile.
"""

import argparse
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
from toolchain.environment.sdk import LIBRARIES
from toolchain.executors.container import DockerExecutor
from toolchain.pipeline.inputs import Inputs
from toolchain.pipeline.locking import current_lock
from toolchain.progress import Progress
from toolchain.recipe.load import load_recipe, merge
from toolchain.sources.cache import Cache
from toolchain.sources.store import SourceStore

SOCS = ["SM8550", "SM8650", "SM8750"]
WEIGHTS = "torch/hub/checkpoints/deeplabv3_resnet101_coco-586e9e4e.pth"
VOC = "upstream/voc_image"
DEEPLAB = {
    "extends": "deeplabv3-voc",
    "toolchain": {"packages": ["transformers"]},  # the upstream script imports it
    "model": {"weights": {"path": WEIGHTS}},
    "data": {"source": {"path": VOC}, "evaluation": 0},
    "gates": {"min_sqnr_db": None},
}
PHOTOS = {
    "model": {"factory": "torchvision.models:resnet18"},
    "data": {"loader": "image-folder", "args": {"size": 64}, "evaluation": 0},
    "targets": {"npu": {"backend": "qnn", "soc": "SM8550"}},
}


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "cache").mkdir()
        for part in ("environments", "qnn", "mutexes"):
            (folder / "cache" / part).symlink_to(Cache.default().folder(part))
        self.variables = os.environ | {"PTEBUILD_CACHE_DIR": str(folder / "cache")}
        # An installed ptebuild has its bytecode; a checkout gets it here.
        self.variables |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/pyc"}

    def set_up(self, voc_root: Path, weights: Path | None) -> None:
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
        self.python = installer.installed() / "bin/python"
        inputs.lay_out(["qnn"], self.folder)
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

    def upstream(self, soc: str) -> Measured:
        script = [self.python, "-B", "-m", "executorch.examples.qualcomm.scripts.deeplab_v3"]
        options = ["--compile_only", "--soc_model", soc, "--artifact", "upstream", "--seed", "1"]
        variables = {
            "HOME": str(self.folder),
            "PATH": os.environ["PATH"],
            "TORCH_HOME": f"{self.folder}/torch",
            "QNN_SDK_ROOT": f"{self.folder}/qnn",
            "LD_LIBRARY_PATH": f"{self.folder}/qnn/{LIBRARIES}",
        }
        return self.run(
            f"upstream {soc}", [*script, *options, "--build_folder", "build-x86"], variables
        )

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
        print("   ", {key: first[key] for key in ("bytes", "partitions", "sha256")})
        print("   ", {key: run[key] for key in ("peak_memory_bytes", "peak_open_files")})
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


def deeplab_rows(bench: Bench) -> list[tuple[str, str, str]]:
    base = DEEPLAB
    theirs = [bench.upstream(SOCS[0])]
    one, first = bench.build("one SoC", base, "--no-cache")
    same, _ = bench.build("nothing changed", base)
    gate, _ = bench.build("a gate changed", base | {"gates": base["gates"] | {"max_size": "65MB"}})
    docker, second = bench.build("in Docker", base, "--no-cache", executor="docker")
    single, third = bench.build("--jobs 1", base, "--no-cache", "--jobs", "1")
    three, fourth = bench.build(
        "three SoCs", base | {"targets": {"npu": {"soc": SOCS}}}, "--no-cache"
    )
    theirs += [bench.upstream(soc) for soc in SOCS[1:]]
    if len({it["artifacts"][0]["sha256"] for it in (first, second, third, fourth)}) != 1:
        sys.exit("The builds gave different files.")
    mean = sum(it.seconds for it in theirs) / len(theirs)
    least_peak = min(it.peak_bytes for it in theirs)
    return [
        ("One SoC, no stage cached", f"{mean / one.seconds:.2f} times as fast", "1.5"),
        ("Three SoCs", f"{3 * mean / three.seconds:.2f} times as fast", "3"),
        ("Nothing changed", f"{mean / same.seconds:.0f} times as fast", "200"),
        ("Only a gate changed", f"{mean / gate.seconds:.0f} times as fast", "200"),
        ("Docker against native", f"{docker.seconds / one.seconds - 1:+.1%} time", "+5%"),
        ("Peak memory at --jobs 1", f"{single.peak_bytes / least_peak:.2f} of upstream's", "1"),
    ]


def scaling_rows(bench: Bench) -> list[tuple[str, str, str]]:
    runs = [
        bench.build(f"{count} samples", bench.photos(5000, count), "--no-cache")[1]["run"]
        for count in (1000, 100, 10)
    ]
    many, few, least = (
        next(it for it in run["stages"] if it["stage"] == "calibrate") for run in runs
    )
    slopes = (many["seconds"] - few["seconds"]) / 900, (few["seconds"] - least["seconds"]) / 90
    seconds = []
    for count in (5000, 50_000):
        bench.build(f"{count} files", bench.photos(count, 100))
        seconds.append(bench.build(f"{count} files again", bench.photos(count, 100))[0].seconds)
    memory = runs[0]["peak_memory_bytes"] / runs[1]["peak_memory_bytes"] - 1
    descriptors = runs[0]["peak_open_files"] - runs[1]["peak_open_files"]
    return [
        ("1,000 samples against 100: memory", f"{memory:+.1%}", "+5%"),
        ("1,000 samples against 100: descriptors", f"{descriptors:+}", "+0"),
        ("1,000 samples against 100: time a sample", f"{slopes[0] / slopes[1]:.2f} times", "1"),
        ("50,000 files against 5,000, second build", f"{seconds[1] - seconds[0]:+.2f} s", "+1.5 s"),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc_root", type=Path)
    parser.add_argument("--weights", type=Path, help="by default, made from a seed")
    arguments = parser.parse_args()
    with Cache.default().scratch() as scratch:
        bench = Bench(scratch)
        bench.set_up(arguments.voc_root.resolve(), arguments.weights)
        rows = scaling_rows(bench) + deeplab_rows(bench)
    print("\n| Case | Measured | Target |\n|---|---|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |")
