"""Build many models on both backends with `auto`, and check each shipped file independently.

    .venv/bin/python -m benchmarks.zoo FOLDER --photos PHOTOS

PHOTOS is a folder of at least 32 `.JPEG` files. A second run with the same FOLDER takes the
builds from the stage cache. The command fails if a file is wrong or an error is left unexplained.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import yaml

from benchmarks import zoo_recipes
from tests.in_environment import locked_environment
from toolchain.executors.choose import available_cores
from toolchain.recipe.load import load_recipe
from toolchain.sources.cache import Cache

RIGHT, REPAIRED, REFUSED = "right", "repaired", "refused with the cause named"
RAW, WRONG = "raw upstream error", "wrong but shipped"
# An error counts as explained if it names an op with its place, or a step that depends on data.
_NAMES_A_CAUSE = re.compile(r"op at fault is|ends with|depends on the data|has no kernel")


@dataclass(frozen=True)
class Outcome:
    model: str
    target: str
    verdict: str
    detail: str


def run_zoo(recipes: dict[str, dict], folder: Path, side_by_side: int) -> list[Outcome]:
    shutil.copytree(zoo_recipes.MODELS, folder, dirs_exist_ok=True)
    with ThreadPoolExecutor(side_by_side) as pool:
        outputs = list(pool.map(lambda name: _build(name, recipes[name], folder), recipes))
        manifests = [json.loads((output / "manifest.json").read_text()) for output in outputs]
        groups: dict[tuple[str, int], list[dict]] = {}
        for number, (output, manifest) in enumerate(zip(outputs, manifests, strict=True)):
            key = (manifest["toolchain"]["environment"], number % side_by_side)
            groups.setdefault(key, []).append(_case(folder, output, manifest))
        verdicts = {
            file: it for each in pool.map(_check, groups.values()) for file, it in each.items()
        }
    return [
        _outcome(manifest["name"], artifact, verdicts.get(str(output / artifact["file"])))
        for output, manifest in zip(outputs, manifests, strict=True)
        for artifact in manifest["artifacts"]
    ]


def _build(name: str, recipe: dict, folder: Path) -> Path:
    (file := folder / f"{name}.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    options = ["--executor", "native", "--jobs", "1", "--out", folder / "dist", "--json"]
    command = [sys.executable, "-m", "toolchain.cli", "build", file, *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    file.with_suffix(".log").write_text(done.stderr)
    (report,) = json.loads(done.stdout)
    if not report["folder"]:
        raise RuntimeError(f"{name} was not built: {report['error']}")
    print(
        f"{name}: exit {done.returncode} after {report['manifest']['run']['seconds']:.0f} s",
        flush=True,
    )
    return Path(report["folder"])


def _case(folder: Path, output: Path, manifest: dict) -> dict:
    loaded = load_recipe(path := folder / f"{manifest['name']}.yaml")
    recipe, local = loaded.recipe, loaded.local_paths()

    def part(role: str, reference: str, section) -> dict:
        def place(name: str) -> Path:
            stored = Cache.default().folder("downloads") / manifest["sources"][name]["sha256"]
            return local.get(name, stored)

        files = {name: str(place(f"{role}.{name}")) for name in section.files}
        return {"reference": reference, "args": section.args, "files": files}

    root = local["data"]
    if root.is_file():  # a loader gets a lone file inside a folder
        (root := folder / "lone").mkdir(exist_ok=True)
        shutil.copy(local["data"], root)
    return {
        "recipe": str(path),
        "model": part("model", recipe.model.factory, recipe.model),
        "data": part("data", recipe.data.loader, recipe.data),
        "root": str(root),
        "seen": [
            int(it) for use in ("calibration", "evaluation") for it in manifest[use]["samples"]
        ],
        "files": [
            str(output / it["file"]) for it in manifest["artifacts"] if it["status"] == "passed"
        ],
    }


def _check(cases: list[dict]) -> dict[str, dict]:
    with locked_environment(cases[0]["recipe"]) as (python, variables, work):
        (work / "cases.json").write_text(json.dumps(cases))
        command = [*python, zoo_recipes.MODELS / "check.py", "cases.json", "verdicts.json"]
        done = subprocess.run(command, cwd=work, env=variables, capture_output=True, check=False)
        if done.returncode:
            raise RuntimeError(f"The check failed:\n{done.stderr.decode()[-3000:]}")
        return json.loads((work / "verdicts.json").read_text())


def _outcome(model: str, artifact: dict, checked: dict | None) -> Outcome:
    if checked:
        repairs = sorted({it["repair"] for it in artifact["repairs"]})
        verdict = WRONG if not checked["is_right"] else REPAIRED if repairs else RIGHT
        figure = "" if checked["sqnr_db"] is None else f", {checked['sqnr_db']:.0f} dB"
        detail = artifact["precision"] + figure + (f" ({', '.join(repairs)})" if repairs else "")
    else:
        problems = "; ".join(artifact["rungs"][-1]["problems"])
        is_named = artifact["status"] == "gate-failed" or _NAMES_A_CAUSE.search(problems)
        verdict, detail = REFUSED if is_named else RAW, " ".join(problems.split())[:160]
    return Outcome(model, artifact["target"], verdict, detail)


def report(outcomes: list[Outcome]) -> str:
    verdicts = (RIGHT, REPAIRED, REFUSED, RAW, WRONG)
    lines = [f"| Files | {' | '.join(it.capitalize() for it in verdicts)} |", "|---" * 6 + "|"]
    groups: dict[str, Counter] = {}
    for it in outcomes:
        kind = "Random graphs" if it.model.startswith("random-") else "Architectures"
        groups.setdefault(f"{kind}, {it.target}", Counter())[it.verdict] += 1
    lines += [
        f"| {name} | {' | '.join(str(n[it]) for it in verdicts)} |" for name, n in groups.items()
    ]
    lines += ["", "| Model | Target | Result |", "|---|---|---|"]
    for it in outcomes:
        if it.verdict not in (RIGHT, REPAIRED):
            lines.append(f"| {it.model} | {it.target} | **{it.verdict}**: {it.detail} |")
        elif not it.model.startswith("random-"):
            lines.append(f"| {it.model} | {it.target} | {it.detail} |")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=Path, help="without it, only the random graphs are built")
    parser.add_argument(
        "--only", nargs="+", default=["*"], help="names, in which * matches any text"
    )
    arguments = parser.parse_args()
    every = zoo_recipes.architectures(arguments.photos.resolve()) if arguments.photos else {}
    every |= zoo_recipes.random_graphs(range(100))
    chosen = {
        name: it for name, it in every.items() if any(fnmatch(name, p) for p in arguments.only)
    }
    found = run_zoo(chosen, arguments.folder.resolve(), available_cores())
    print(report(found))
    sys.exit(any(it.verdict in (RAW, WRONG) for it in found))
