"""What `auto` ships with no option, beside ExecuTorch's plain quantizer and a fixed precision.

    .venv/bin/python -m benchmarks.budget FOLDER PHOTOS UNSEEN [--only CASE...] [--parts PART...]

The builds get PHOTOS, and the files are judged on UNSEEN with none of ptebuild's code. `auto` and
`fixed` time a build with no stage cached, so run nothing else meanwhile. FOLDER keeps what has been
measured, and the table shows all that it holds.
"""

import argparse
import csv
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks.measuring import cpu_name
from tests.in_environment import locked_environment
from toolchain.pipeline.fetch import fetch_recipe
from toolchain.progress import Progress
from toolchain.recipe.load import load_recipe
from toolchain.recipe.shipped import RECIPES

PEERS = Path(__file__).resolve().with_name("budget_peers")
PARTS = ("auto", "fixed", "check", "plain")
QNN, XNNPACK = {"backend": "qnn", "soc": "SM8550"}, {"backend": "xnnpack"}


class Case(NamedTuple):
    kind: str
    repository: str
    target: dict
    precision: str  # of the fixed build, and of the plain quantizer
    most_unseen: int = 200

    @property
    def name(self) -> str:
        return self.repository.partition("/")[2].partition(".")[0]


CASES = {
    "mobilenetv2-qnn": Case("timm", "timm/mobilenetv2_100.ra_in1k", QNN, "8a8w"),
    "mobilenetv2-xnnpack": Case("timm", "timm/mobilenetv2_100.ra_in1k", XNNPACK, "int8"),
    "mobilenetv3-qnn": Case("timm", "timm/mobilenetv3_small_100.lamb_in1k", QNN, "8a8w"),
    "efficientnet-qnn": Case("timm", "timm/efficientnet_b0.ra_in1k", QNN, "8a8w"),
    "vit-qnn": Case("vit", "google/vit-base-patch16-224", QNN, "16a8w", 20),
    "minilm-qnn": Case("minilm", "sentence-transformers/all-MiniLM-L6-v2", QNN, "16a8w"),
}


def recipe_of(case: Case, samples: Path) -> dict:
    recipe = {"version": 1, "targets": {"one": case.target}}
    data = {"source": {"path": str(samples)}, "loader": "image-folder"}
    if case.kind == "vit":
        model = {"hub": case.repository, "task": "image-classification"}
    elif case.kind == "minilm":
        model = {"hub": case.repository, "task": "feature-extraction"}
        data |= {"loader": "text", "args": {"tokens": 32}}
    else:
        url = f"https://huggingface.co/{case.repository}/resolve/main/model.safetensors"
        model = {"factory": "timm:create_model", "args": {"model_name": case.name}}
        model["weights"], recipe["toolchain"] = {"url": url}, {"packages": ["timm"]}
        data["args"] = {"size": 224, "resize": 256, "interpolation": "bicubic"}
        data["args"]["normalize"] = "imagenet"
    return recipe | {"model": model, "data": data}


class Bench:
    def __init__(self, folder: Path, label: str, samples: Path, unseen: Path, most: int) -> None:
        self.case, self._folder, self._label = CASES[label], folder, label
        self._samples, self._unseen, self._most_unseen = samples, unseen, most
        self._recipe = self._written(label, self.case.target)
        sources = fetch_recipe(load_recipe(self._recipe), Progress())
        paths = {role: str(sources.get(role)) for role in ("weights", "hub")}
        self._described = json.dumps({"kind": self.case.kind, "name": self.case.name} | paths)

    def _written(self, name: str, target: dict) -> Path:
        recipe = recipe_of(self.case._replace(target=target), self._samples)
        (file := self._folder / f"{name}.yaml").write_text(yaml.safe_dump(recipe))
        subprocess.run([sys.executable, "-m", "toolchain.cli", "lock", file], check=True)
        with locked_environment(file):  # which installs it before anything is timed
            return file

    def _built(self, recipe: Path) -> dict:
        options = ["--executor", "native", "--no-cache", "--out", self._folder / "dist", "--json"]
        command = [sys.executable, "-m", "toolchain.cli", "build", recipe, *options]
        started = time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        (artifact,) = json.loads(done.stdout)[0]["manifest"]["artifacts"]
        kept = ("file", "status", "precision", "bytes", "partitions", "wide_share")
        return {it: artifact[it] for it in kept} | {"seconds": time.perf_counter() - started}

    def _peer(self, script: str, *arguments: object) -> str | None:
        with locked_environment(self._recipe) as (python, variables, work):
            variables["PYTHONPATH"] = str(PEERS)
            command = [*python, PEERS / script, self._described, *map(str, arguments)]
            done = subprocess.run(command, cwd=work, env=variables, capture_output=True, text=True)
        print(done.stderr[-1500:] if done.returncode else "", end="", file=sys.stderr)
        return None if done.returncode else done.stdout

    def _judged(self, file: Path) -> dict:
        most = min(self.case.most_unseen, self._most_unseen)
        printed = file.exists() and self._peer("check.py", self._unseen, most, file)
        lines = [it for it in (printed or "").splitlines() if it.startswith("{")]
        return json.loads(lines[-1]) if lines else {"samples": 0}

    def auto(self) -> dict:
        return self._built(self._recipe)

    def fixed(self) -> dict:
        """Without the search, whose passes a stated precision would get too."""
        target = self.case.target | {"precision": self.case.precision, "search_trials": 0}
        return self._built(self._written(f"{self._label}-fixed", target))

    def check(self) -> dict:
        built = json.loads((self._folder / f"{self._label}.auto.json").read_text())
        return self._judged(self._folder / "dist" / self._label / built["file"])

    def plain(self) -> dict:
        (file := self._folder / f"{self._label}-plain.pte").unlink(missing_ok=True)
        self._peer("plain.py", self._samples, self.case.precision, file)
        return self._judged(file)


def reviews(folder: Path) -> tuple[Path, Path]:
    """Every fourth is kept from the build."""
    with (RECIPES / "distilbert/reviews.csv").open(newline="") as file:
        texts = [it["text"] for it in csv.DictReader(file)]
    (unseen := folder / "unseen.txt").write_text("\n".join(texts[::4]))
    del texts[::4]
    (seen := folder / "reviews.txt").write_text("\n".join(texts))
    return seen, unseen


def loss(case: Case, figures: dict | None) -> str:
    if not (figures and figures["samples"]):
        return "no file that runs" if figures else "not run"
    if case.kind == "minilm":
        return f"cosine {figures['cosine']:.4f} on {figures['samples']}"
    return f"regret {figures['regret']:.2f} ± {figures['error']:.2f} on {figures['samples']}"


def print_table(folder: Path) -> None:
    heads = ("Case", "Plain quantizer", "`auto`", "Wide share", "MB", "Partitions", "Build time")
    print(f"\nOn {cpu_name()}:\n\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for label, case in CASES.items():
        files = {part: folder / f"{label}.{part}.json" for part in PARTS}
        found = {part: json.loads(it.read_text()) for part, it in files.items() if it.exists()}
        if not (auto := found.get("auto")):
            continue
        seconds, fixed = auto["seconds"], found.get("fixed", {}).get("seconds")
        cells = (
            label,
            f"{case.precision}: {loss(case, found.get('plain'))}",
            loss(case, found.get("check")) if auto["status"] == "passed" else auto["status"],
            auto["wide_share"],
            f"{(auto['bytes'] or 0) / 1e6:.1f}",
            auto["partitions"],
            f"{seconds:.0f} s" + (f", {seconds / fixed:.2f} times a fixed one" if fixed else ""),
        )
        print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("folder", "photos", "unseen"):
        parser.add_argument(name, type=lambda it: Path(it).resolve())
    parser.add_argument("--only", nargs="*", choices=CASES, default=CASES)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--unseen-at-most", type=int, default=200, help="the emulator is slow")
    arguments = parser.parse_args()
    (folder := arguments.folder).mkdir(exist_ok=True)
    for label in arguments.only:
        sources = (arguments.photos, arguments.unseen)
        if CASES[label].kind == "minilm":
            sources = reviews(folder)
        bench = Bench(folder, label, *sources, arguments.unseen_at_most)
        for part in arguments.parts:
            print(label, part, measured := json.dumps(getattr(bench, part)()), flush=True)
            (folder / f"{label}.{part}.json").write_text(measured)
    print_table(folder)
