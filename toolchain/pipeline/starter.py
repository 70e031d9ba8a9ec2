"""`ptebuild init`: a recipe that builds as it is."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from toolchain.catalog.tasks import NAMES_FOR_PAIRS, TASKS, Task, packages_for
from toolchain.errors import UsageError
from toolchain.pipeline.repository_fit import require_task
from toolchain.progress import Progress
from toolchain.recipe.load import load_recipe
from toolchain.recipe.model import Repository
from toolchain.recipe.shipped import RECIPES
from toolchain.recipe.spelling import unknown
from toolchain.store.cache import Cache
from toolchain.store.repository import Listing, describe
from toolchain.store.sources import SourceStore

_RECIPE = """\
version: 1
name: {name}
{toolchain}
model:
  hub: {repository}
  task: {task}

data:
  # These samples only get you started. Use data like your app's.
  source: {source}
  loader: {loader}
{args}  calibration: {calibration}

targets:
  cpu: {{backend: xnnpack}}
"""
_NPU = "  # npu: {backend: qnn, soc: [SM8550]}\n"
# By loader: the shipped samples, their arguments, and how many calibrate.
_SAMPLES = {
    "text": ("smollm2/paragraphs.txt", "  args: {tokens: 64}\n", 36),
    "audio-folder": ("whisper/clips", "", 1),
    "image-folder": (None, "", 12),
}


def write_new(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        raise UsageError(f"{path} exists already; give another name.") from None


def write_plain_recipe(path: Path) -> None:
    """Without what holds only for ResNet-18 and its public samples, which the user will replace."""
    text = (RECIPES / "resnet18.yaml").read_text("utf-8")
    write_new(path, re.sub(r"  private:.*\n|, precision: \w+|\ngates:.*\n", "", text).encode())


def write_hub_recipe(path: Path, given: str, chosen: str | None, progress: Progress) -> None:
    try:
        repository = TypeAdapter(Repository).validate_python(given)
    except ValidationError:
        raise UsageError("--hub takes a repository's name, such as openai/whisper-tiny.") from None
    if chosen and chosen not in TASKS:
        raise UsageError(f"--task: {unknown('task', chosen, TASKS)}")
    store = SourceStore(Cache.default(), progress)
    listing = describe(repository, "main", store)
    task, config = _task(listing, chosen), listing.config(store)
    require_task(task, config, repository)
    packages = ", ".join(packages_for(config))
    shipped, args, calibration = _SAMPLES[task.loader]
    data = path.with_name(f"{path.stem}-data")
    source = {"path": data.name}
    if not shipped:
        source = load_recipe("resnet18").recipe.data.source.model_dump(exclude_none=True)
        args = f"  args: {{glob: {json.dumps(load_recipe('resnet18').recipe.data.args['glob'])}}}\n"
    elif data.exists() and not path.exists():
        raise UsageError(f"{data} exists already; give the recipe another name.")
    text = _RECIPE.format(
        name=json.dumps(re.sub(r"^[._-]+", "", repository.rpartition("/")[2].lower())[:80]),
        toolchain=f"\ntoolchain:\n  packages: [{packages}]\n" if packages else "",
        repository=repository,
        task=task.name,
        source=json.dumps(source),
        loader=task.loader,
        args=args,
        calibration=calibration,
    )
    write_new(path, (text + ("" if task.methods else _NPU)).encode())
    if shipped and (RECIPES / shipped).is_dir():
        shutil.copytree(RECIPES / shipped, data)
    elif shipped and task.scores_classes and listing.task in NAMES_FOR_PAIRS:
        write_new(data / "pairs.csv", _as_pairs(RECIPES / shipped))
    elif shipped:
        write_new(data / Path(shipped).name, (RECIPES / shipped).read_bytes())


def _as_pairs(paragraphs: Path) -> bytes:
    """The first words of each paragraph, with its own rest or with the previous one's."""
    words = [it.split() for it in paragraphs.read_text("utf-8").splitlines()]
    rows = [(it[:8], words[at - at % 2][8:36]) for at, it in enumerate(words)]
    table = io.StringIO()
    csv.writer(table).writerows([("text", "text_pair"), *(map(" ".join, it) for it in rows)])
    return table.getvalue().encode()


def _task(listing: Listing, chosen: str | None) -> Task:
    stated = chosen or listing.task
    for task in TASKS.values():
        if stated in (task.name, *task.other_names):
            return task
    says = f"its task is {stated}" if stated else "it states no task"
    raise UsageError(
        f"{listing.repository}: {says}. If it can do one of these, name that with --task: "
        + ", ".join(TASKS)
    )
