"""`ptebuild init`: a recipe that builds as it is."""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from toolchain.catalog.tasks import TASKS, Task, packages_for, usual_name
from toolchain.errors import UsageError
from toolchain.pipeline.repository_fit import require_task, tasks_of_its_head
from toolchain.pipeline.starter_samples import chat_starter, starter_for
from toolchain.progress import Progress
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
    if chosen and usual_name(chosen) not in TASKS:
        raise UsageError(f"--task: {unknown('task', chosen, TASKS)}")
    store = SourceStore(Cache.default(), progress)
    listing = describe(repository, "main", store)
    task = _task(listing, chosen, config := listing.config(store))
    require_task(task, config, repository)
    chats = task.name == "text-generation" and listing.has_a_chat_template(store)
    starter = chat_starter() if chats else starter_for(task, listing.task, config)
    packages = ", ".join(packages_for(config))
    data = path.with_name(f"{path.stem}-data")
    if starter.files and data.exists() and not path.exists():
        raise UsageError(f"{data} exists already; give the recipe another name.")
    args = ", ".join(f"{key}: {json.dumps(it)}" for key, it in starter.args.items())
    text = _RECIPE.format(
        name=json.dumps(re.sub(r"^[._-]+", "", repository.rpartition("/")[2].lower())[:80]),
        toolchain=f"\ntoolchain:\n  packages: [{packages}]\n" if packages else "",
        repository=repository,
        task=task.name,
        source=json.dumps(starter.source or {"path": data.name}),
        loader=task.loader,
        args=f"  args: {{{args}}}\n" if args else "",
        calibration=starter.calibration,
    )
    has_an_npu_form = task.methods_for_an_app_cache or not task.methods
    write_new(path, (text + (_NPU if has_an_npu_form else "")).encode())
    for name, content in starter.files.items():
        write_new(data / name, content)


def _task(listing: Listing, chosen: str | None, config: dict[str, Any]) -> Task:
    stated = chosen or listing.task
    if task := TASKS.get(usual_name(stated or "")):
        return task
    if not stated and (fitting := tasks_of_its_head(config)):
        return fitting[0]
    says = f"its task is {stated}" if stated else "it states no task"
    raise UsageError(
        f"{listing.repository}: {says}. If it can do one of these, name that with --task: "
        + ", ".join(TASKS)
    )
