"""The shipped Hub recipes against their targets, and SmolLM2's build beside its two peers.

    .venv/bin/python -m benchmarks.hub [speed] [evaluation] [accuracy]

`speed` times each build once with evaluation off, and `evaluation` times ours with and without it,
so run nothing else meanwhile. `accuracy` uses your stage cache, since it times nothing.
"""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from benchmarks.measuring import Measured, cpu_name, measure
from tests.in_environment import locked_environment
from toolchain.pipeline.fetch import fetch_recipe
from toolchain.progress import Progress
from toolchain.recipe.load import load_recipe
from toolchain.recipe.shipped import RECIPES
from toolchain.store.cache import Cache

PEERS = Path(__file__).resolve().with_name("language_peers")
PTEBUILD = [sys.executable, "-m", "toolchain.cli"]
UNEVALUATED = {"data": {"evaluation": 0}, "targets": {"small": None, "cpu": {"gates": None}}}
OPTIMUM = [
    *("-m", "optimum.commands.optimum_cli", "export", "executorch", "--task", "text-generation"),
    *("--recipe", "xnnpack", "--use_custom_sdpa", "--use_custom_kv_cache", "--qlinear", "8da8w"),
    *("--qembedding", "8w", "--max_seq_len", "512", "--dtype", "float32"),
]


@contextmanager
def peer(recipe: Path | str):
    """The same wheels of torch and ExecuTorch, without the pins that ptebuild runs them under."""
    with locked_environment(recipe) as (python, ours, _):
        kept = ("PATH", "HOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "QNN_SDK_ROOT")
        yield python, {name: ours[name] for name in kept}


def timed(label: str, command: list, folder: Path, variables: dict[str, str]) -> Measured:
    result = measure(command, folder / "last.log", variables)
    if result.status:
        sys.exit(f"{label} failed:\n{(folder / 'last.log').read_text()[-3000:]}")
    print(f"{label}: {result.seconds:.1f} s, {result.peak_bytes / 1e9:.2f} GB", flush=True)
    return result


def last_line(*arguments: object) -> str:
    with peer("smollm2-135m") as (python, variables):
        command = [*python, *map(str, arguments)]
        return subprocess.check_output(command, env=variables, text=True).splitlines()[-1]


def our_build(folder: Path, name: str, changes: dict) -> Measured:
    (folder / f"{name}.yaml").write_text(yaml.safe_dump({"extends": "smollm2-135m"} | changes))
    subprocess.run([*PTEBUILD, "lock", f"{name}.yaml"], cwd=folder, check=True)
    (cache := folder / f"{name}-cache").mkdir()  # the worker's memory counts if it lies in there
    for part in ("environments", "downloads", "unpacked", "hashes", "mutexes"):
        (cache / part).symlink_to(Cache.default().folder(part))
    build = [*PTEBUILD, "build", f"{name}.yaml", "--executor", "native"]
    result = timed(
        f"ptebuild, {name}", build, folder, os.environ | {"PTEBUILD_CACHE_DIR": str(cache)}
    )
    stages = json.loads((folder / f"dist/{name}/manifest.json").read_text())["run"]["stages"]
    print("    " + ", ".join(f"{it['stage']} {it['seconds']:.1f} s" for it in stages))
    return result


def evaluation(folder: Path, repository: str) -> None:
    without = our_build(folder, "unevaluated", UNEVALUATED)
    whole = our_build(folder, "evaluated", {"targets": {"small": None}})
    print(f"Evaluation adds {whole.seconds / without.seconds - 1:.0%} to the build (50%)")
    print(f"Its peak is {whole.peak_bytes / 1e9:.2f} GB (2.5)")


def speed(folder: Path, repository: str) -> None:
    packages = {"packages": ["optimum-executorch==1.1.0", "coremltools"]}
    (folder / "peer.yaml").write_text(
        yaml.safe_dump({"extends": "resnet18", "toolchain": packages})
    )
    subprocess.run([*PTEBUILD, "lock", "peer.yaml"], cwd=folder, check=True)
    with peer(folder / "peer.yaml") as (python, variables):
        command = [*python, *OPTIMUM, "--model", repository, "--output_dir", "optimum"]
        optimum = timed("optimum-executorch", command, folder, variables)
    ours = our_build(folder, "ours", UNEVALUATED)
    with peer("smollm2-135m") as (python, variables):
        command = [*python, PEERS / "plain.py", repository, "plain.pte"]
        plain = timed("plain ExecuTorch", command, folder, variables)
    faster = min(plain, optimum, key=lambda it: it.seconds)
    print(f"Its build: {faster.seconds / ours.seconds:.2f} times as fast as the faster peer (2.5)")
    print(f"Its memory: {ours.peak_bytes / faster.peak_bytes:.2f} times that peer's (1)")
    files = (folder / "dist/ours/ours-cpu.pte", folder / "optimum/model.pte")
    own, theirs = map(float, last_line(PEERS / "decoding.py", *files).split())
    print(f"Its decoding: {own:.1f} tokens a second, {own / theirs:.2f} times optimum's (1)")


def accuracy(folder: Path, repository: str) -> None:
    names = ("distilbert-sst2", "whisper-tiny", "smollm2-135m")
    subprocess.run([*PTEBUILD, "build", *names, "--executor", "native"], cwd=folder, check=False)
    outputs = (next(folder.glob(f"dist/{name}*/manifest.json")) for name in names)
    distilbert, whisper, smollm2 = (json.loads(file.read_text()) for file in outputs)
    for label, manifest, metric, target in (
        ("DistilBERT SST-2", distilbert, "top1", "72 MB, 1 point"),
        ("Whisper-tiny", whisper, "wer", "65 MB, 2 points"),
    ):
        (file,) = manifest["artifacts"]
        own, floats = (
            file["evaluation"]["pte"][it][metric] for it in ("metrics", "reference_metrics")
        )
        print(f"{label}: {file['bytes'] / 1e6:.1f} MB, {metric} {own} against {floats} ({target})")
    lines = [sample.rpartition(":")[2] for sample in smollm2["evaluation"]["samples"]]
    texts = RECIPES / "smollm2/paragraphs.txt"
    plain = float(last_line(PEERS / "plain_rounding.py", repository, texts, *lines))
    targets = ("KL 0.05", f"125 MB, half of plain rounding's {plain:.3f}")
    for file, target in zip(smollm2["artifacts"], targets, strict=True):
        logits = file["evaluation"]["pte"]["outputs"]["0"]
        print(
            f"SmolLM2-135M, {file['precision']}: {file['bytes'] / 1e6:.1f} MB, KL "
            f"{logits['kl']:.3f} on {logits['tokens']:,} tokens ({target})"
        )


if __name__ == "__main__":
    hub = fetch_recipe(load_recipe("smollm2-135m"), Progress(), only=["hub"], locked=True)["hub"]
    parts = {it.__name__: it for it in (speed, evaluation, accuracy)}
    print(f"On {cpu_name()}:")
    for part in sys.argv[1:] or parts:
        with Cache.default().scratch() as scratch:
            parts[part](scratch, hub)
