"""Each task's recipe as `init --hub` writes it, and its file against the original on fresh inputs.

    .venv/bin/python -m benchmarks.tasks FOLDER PHOTOS CLIPS [--only CASE...] [--parts PART...]

PHOTOS and CLIPS are the fresh inputs, the clips at 16 kHz. A case is a model and a target, such as
`detr-npu`. FOLDER keeps what has been measured, and the table shows all that it holds.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.in_environment import locked_environment
from toolchain.pipeline.fetch import fetch_recipe
from toolchain.progress import Progress
from toolchain.recipe.load import load_recipe

PEERS = Path(__file__).resolve().with_name("task_peers")
COMMAND = [sys.executable, "-m", "toolchain.cli"]
REPOSITORIES = {
    "detr": "facebook/detr-resnet-50",
    "tagger": "dslim/bert-base-NER",
    "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "reader": "distilbert/distilbert-base-cased-distilled-squad",
    "t5": "google-t5/t5-small",
    "ctc": "facebook/wav2vec2-base-960h",
}
TARGETS = {"cpu": {"backend": "xnnpack"}, "npu": {"backend": "qnn", "soc": ["SM8550"]}}
# With how many fresh inputs each gets. The emulator is slow.
CASES = {f"{it}-cpu": 50 for it in (*REPOSITORIES, "yolo")}
CASES |= {"detr-npu": 10, "tagger-npu": 6, "reranker-npu": 8, "yolo-npu": 50}
YOLO = {
    "model": {
        "factory": "yolo.py:Yolo",
        "weights": {"path": "yolo.safetensors"},
        "task": {"name": "object-detection", "layout": "yolo"},
    },
    "data": {
        "source": {"path": "shapes"},
        "loader": "detection",
        "args": {"size": 128, "normalize": "none"},
    },
}


def in_python(recipe: Path | str, *arguments: object) -> str:
    with locked_environment(recipe) as (python, variables, work):
        variables["PYTHONPATH"] = str(PEERS)
        return subprocess.check_output(
            [*python, *map(str, arguments)], cwd=work, env=variables, text=True
        )


def recipe_for(folder: Path, model: str, target: str) -> Path:
    if model == "yolo" and not (folder / "yolo.safetensors").exists():
        in_python("resnet18", shutil.copy(PEERS / "yolo.py", folder), folder)
    if model != "yolo" and not (folder / f"{model}.yaml").exists():
        init = ["init", folder / f"{model}.yaml", "--hub", REPOSITORIES[model]]
        subprocess.run([*COMMAND, *init], check=True)
    recipe = YOLO if model == "yolo" else yaml.safe_load((folder / f"{model}.yaml").read_text())
    changes = {"name": f"{model}-{target}", "targets": {target: TARGETS[target]}}
    (file := folder / f"{model}-{target}.yaml").write_text(yaml.safe_dump(recipe | changes))
    return file


def built(recipe: Path) -> dict:
    options = ["--executor", "native", "--out", recipe.with_name("dist"), "--json"]
    done = subprocess.run(
        [*COMMAND, "build", recipe, *options], stdout=subprocess.PIPE, check=False
    )
    (artifact,) = json.loads(done.stdout)[0]["manifest"]["artifacts"]
    kept = {it: artifact[it] for it in ("file", "status", "precision", "bytes", "wide_share")}
    return kept | {"budget": "; ".join(it["detail"] for it in artifact["gates"] if it["is_budget"])}


def checked(recipe: Path, model: str, fresh: Path) -> str:
    sources = fetch_recipe(load_recipe(recipe), Progress(), executor="native")
    (file,) = (recipe.with_name("dist") / recipe.stem).glob("*.pte")
    given = model, sources.get("hub") or sources["weights"], file, fresh, CASES[recipe.stem]
    return json.loads(in_python(recipe, PEERS / "check.py", *given).splitlines()[-1])


def print_table(folder: Path) -> None:
    print(
        "\n| Case | Precision | Wide share | MB | In the build | On fresh inputs |\n"
        + "|---" * 6
        + "|"
    )
    for case in (it for it in CASES if (folder / f"{it}.build.json").exists()):
        files = (folder / f"{case}.{it}.json" for it in ("build", "check"))
        made, check = (json.loads(it.read_text()) if it.exists() else "not run" for it in files)
        size, verdict = f"{(made['bytes'] or 0) / 1e6:.1f}", made["budget"] or made["status"]
        cells = case, made["precision"], made["wide_share"], size, verdict, check
        print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("folder", "photos", "clips"):
        parser.add_argument(name, type=lambda it: Path(it).resolve())
    parser.add_argument("--only", nargs="*", choices=CASES, default=CASES)
    parser.add_argument(
        "--parts", nargs="*", choices=("build", "check"), default=("build", "check")
    )
    arguments = parser.parse_args()
    (folder := arguments.folder).mkdir(exist_ok=True)
    for case in arguments.only:
        model, target = case.split("-")
        recipe, fresh = (
            recipe_for(folder, model, target),
            arguments.clips if model == "ctc" else arguments.photos,
        )
        for part in arguments.parts:
            measured = json.dumps(
                built(recipe) if part == "build" else checked(recipe, model, fresh)
            )
            print(case, part, measured, flush=True)
            (folder / f"{case}.{part}.json").write_text(measured)
    print_table(folder)
