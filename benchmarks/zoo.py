"""Build many models on both backends, and check each shipped file independently.

    .venv/bin/python -m benchmarks.zoo FOLDER --photos PHOTOS

A second run with the same FOLDER goes on where the first stopped. The command fails if a file is
wrong or an error is left unexplained.
"""

import argparse
import hashlib
import json
import math
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

import yaml

import toolchain
from benchmarks import zoo_recipes
from benchmarks.zoo_recipes import Entry
from benchmarks.zoo_results import RAW, WRONG, Outcome, Results, report
from tests.in_environment import locked_environment
from toolchain.executors.choose import available_cores
from toolchain.recipe.load import load_recipe
from toolchain.store.cache import Cache


def run_zoo(
    entries: list[Entry], folder: Path, side_by_side: int, minutes: float = math.inf
) -> list[Outcome]:
    shutil.copytree(zoo_recipes.MODELS, folder, dirs_exist_ok=True)
    results, end, code = Results(folder), time.monotonic() + 60 * minutes, code_digest()

    def build(entry: Entry) -> None:
        if not results.build_of(entry) and time.monotonic() < end:
            results.keep_build(entry, _build(entry, folder) | {"code": code})

    with ThreadPoolExecutor(side_by_side) as pool:
        list(pool.map(build, entries))
        # One process checks many models, since the imports take longer than most checks.
        groups: dict[tuple[str, int], list[dict]] = {}
        for number, entry in enumerate(filter(results.awaits_its_check, entries)):
            key = results.build_of(entry)["manifest"]["toolchain"]["environment"]
            groups.setdefault((key, number % side_by_side), []).append(_case(entry, results))
        list(pool.map(_check, groups.values()))
    return results.outcomes(entries)


def code_digest() -> str:
    files = (
        it
        for root in (toolchain.__path__[0], zoo_recipes.MODELS)
        for it in sorted(Path(root).rglob("*.py"))
    )
    return hashlib.sha256(b"".join(it.read_bytes() for it in files)).hexdigest()


def _build(entry: Entry, folder: Path) -> dict:
    (file := folder / f"{entry.name}.yaml").write_text(
        yaml.safe_dump(entry.recipe, sort_keys=False)
    )
    options = ["--executor", "native", "--jobs", "1", "--out", folder / "dist", "--json"]
    command, start = (
        [sys.executable, "-m", "toolchain.cli", "build", file, *options],
        time.monotonic(),
    )
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    file.with_suffix(".log").write_text(done.stderr)
    print(
        f"{entry.name}: exit {done.returncode} after {time.monotonic() - start:.0f} s", flush=True
    )
    (built,) = json.loads(done.stdout)
    return built


def _case(entry: Entry, results: Results) -> dict:
    loaded = load_recipe(path := results.folder / f"{entry.name}.yaml")
    recipe, local = loaded.recipe, loaded.local_paths()
    sources = results.build_of(entry)["manifest"]["sources"]

    def part(role: str, reference: str, section) -> dict:
        def place(name: str) -> Path:
            return local.get(name) or Cache.default().folder("downloads") / sources[name]["sha256"]

        files = {name: str(place(f"{role}.{name}")) for name in section.files}
        return {"reference": reference, "args": section.args, "files": files}

    root = local["data"]
    if root.is_file():  # a loader gets a lone file inside a folder
        (root := results.folder / "lone").mkdir(exist_ok=True)
        shutil.copy(local["data"], root)
    return {
        "recipe": str(path),
        "model": part("model", recipe.model.factory, recipe.model),
        "data": part("data", recipe.data.loader, recipe.data),
        "root": str(root),
        "question": entry.question,
        "files": {
            file: entry.samples.get(target) for target, file in results.shipped(entry).items()
        },
        "verdicts": str(results.verdicts_file(entry)),
    }


def _check(cases: list[dict]) -> None:
    with locked_environment(cases[0]["recipe"]) as (python, variables, work):
        (work / "cases.json").write_text(json.dumps(cases))
        command = [*python, zoo_recipes.MODELS / "check.py", "cases.json"]
        done = subprocess.run(command, cwd=work, env=variables, capture_output=True, check=False)
        if done.returncode:
            raise RuntimeError(f"The check failed:\n{done.stderr.decode()[-3000:]}")


def main() -> bool:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=Path, help="128 or more, for the architectures")
    parser.add_argument(
        "--only",
        nargs="+",
        default=["*"],
        help=f"names, in which * matches any text, or {', '.join(zoo_recipes.FAMILIES)}",
    )
    parser.add_argument("--minutes", type=float, default=math.inf, help="then start no more builds")
    parser.add_argument("--again", action="store_true", help="redo the chosen models")
    parser.add_argument("--jobs", type=int, default=available_cores(), help="builds side by side")
    arguments = parser.parse_args()
    every = zoo_recipes.known_faults()
    every += zoo_recipes.architectures(arguments.photos.resolve()) if arguments.photos else []
    every += zoo_recipes.random_graphs(range(100))
    chosen = []
    for pattern in arguments.only:
        if not (found := [it for it in every if pattern == it.family or fnmatch(it.name, pattern)]):
            parser.error(f"no model matches {pattern}; the architectures need --photos")
        chosen += [it for it in found if it not in chosen]
    results = Results(arguments.folder.resolve())
    for entry in chosen if arguments.again else ():
        results.forget(entry)
    run_zoo(chosen, results.folder, arguments.jobs, arguments.minutes)
    outcomes, builds = results.outcomes(every), list(filter(None, map(results.build_of, every)))
    print(report(outcomes), f"\n\n{len(builds)} of {len(every)} models have been built.")
    now = code_digest()
    if older := sum(it["code"] != now for it in builds):
        print(f"{older} of them were built before the code changed; --again redoes them.")
    return any(it.verdict in (RAW, WRONG) for it in outcomes)


if __name__ == "__main__":
    sys.exit(main())
