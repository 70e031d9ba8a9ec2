"""Whether a repository can do a recipe's task, as its files say before anything is installed."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from toolchain.catalog.tasks import CTC, TASKS, Task, packages_for
from toolchain.errors import RecipeError, UsageError
from toolchain.recipe.load import RecipeFile
from toolchain.store.checkpoints import is_lfs_pointer, json_object, safetensors_header
from toolchain.store.repository import is_a_setting, weights_among

# These may have one row for each of a few classes by chance.
_NO_CLASS_HEAD = re.compile(r"embed|seq_relationship|qa_outputs|cls_token")


def require_task(task: Task, config: dict[str, Any], name: str) -> None:
    if why := _why_unfit(task, config):
        raise UsageError(f"{name}: {why}. {_advice(task, config)}")


def tasks_of_its_head(config: dict[str, Any]) -> list[Task]:
    has_one = _architectures(config)
    return [it for it in TASKS.values() if has_one and it.heads and not _why_unfit(it, config)]


def layout_of(config: dict[str, Any]) -> str:
    """Of a model that hears speech."""
    is_ctc = any(re.fullmatch(str(CTC.heads), it) for it in _architectures(config))
    return "ctc" if is_ctc else "whisper"


def require_fit(loaded: RecipeFile, files: Mapping[str, Path]) -> RecipeFile:
    """Gives the recipe with the layout that those of the repository's files show that are here."""

    def refusal(key: str, message: str) -> RecipeError:
        return RecipeError(loaded.problem(("model", key), message))

    weights = _weights(files)
    for name in (*filter(is_a_setting, files), *weights):
        if is_lfs_pointer(files[name]):
            advice = "run `git lfs pull` in the repository"
            raise refusal("hub", f"its {name} is a Git LFS pointer, not the file; {advice}")
    if "config.json" not in files:
        raise refusal("hub", "it has no config.json; name the folder that `save_pretrained` wrote")
    if (config := json_object(files["config.json"].read_bytes())) is None:
        raise refusal("hub", "its config.json is not a JSON object; restore the file")
    if loaded.recipe.model.awaits_its_layout:
        loaded = loaded.with_layout(layout_of(config))
    why = _why_unfit(task := loaded.recipe.model.described_task, config)
    has_classes = task.scores_classes and task.name != "question-answering"
    if not why and has_classes and _lacks_a_head(config, [files[it] for it in weights]):
        why = "the repository's weights hold no layer that scores the classes"
    if why:
        raise refusal("task", f"{why}. {_advice(task, config)}")
    named = {
        canonicalize_name(Requirement(it).name) for it in loaded.recipe.full_toolchain.packages
    }
    for package in (it for it in packages_for(config) if Requirement(it).name not in named):
        line = f"`toolchain: {{packages: [{package}]}}`"
        raise refusal("hub", f"transformers needs another package to load this; add {line}")
    return loaded


def files_in(folder: Path) -> dict[str, Path]:
    found = (*folder.glob("*"), *folder.glob("*/*"))
    return {it.relative_to(folder).as_posix(): it for it in found if it.is_file()}


def _weights(files: Mapping[str, Path]) -> list[str]:
    """The files that transformers will read, or none unless all are here."""
    if not (chosen := weights_among(files)) or not chosen.endswith(".json"):
        return [chosen] if chosen else []
    shards = (json_object(files[chosen].read_bytes()) or {}).get("weight_map")
    names = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
    return names if files.keys() >= set(names) else []


def _architectures(config: dict[str, Any]) -> list[str]:
    stated = config.get("architectures") or []
    return [str(it) for it in stated] if isinstance(stated, list) else [str(stated)]


def _why_unfit(task: Task, config: dict[str, Any]) -> str | None:
    if not task.heads:
        return None
    if "pretrained_cfg" in config:  # timm has one class for models with a head and without
        if task.name != "image-classification":
            return f"the repository holds a timm model for pictures, which cannot do {task.name}"
        return "the repository's model has no classes" if config.get("num_classes") == 0 else None
    stated = _architectures(config)
    if task.name == "text-ranking" and len(config.get("id2label") or ()) > 2:
        return "the repository's model gives scores for several classes, not one to rank by"
    if task.name == "text-generation" and config.get("is_encoder_decoder"):
        return "the repository holds an encoder with a decoder, and this task takes a decoder alone"
    if stated and not any(re.fullmatch(task.heads, it) for it in stated):
        return f"the repository holds a {stated[0]}, and {task.name} needs {task.needs}"
    if not stated and task.name == "text-classification" and _names_tags(config):
        return "the repository's classes are tags for single tokens, such as O and B-PER"
    return None


def _names_tags(config: dict[str, Any]) -> bool:
    names = list(map(str, it.values())) if isinstance(it := config.get("id2label"), dict) else []
    return "O" in names and any(name.startswith(("B-", "I-")) for name in names)


def _advice(task: Task, config: dict[str, Any]) -> str:
    fitting = [it.name for it in tasks_of_its_head(config)]
    is_for_pictures = config.keys() & {"pretrained_cfg", "num_channels"}
    embeds = "image-feature-extraction" if is_for_pictures else "feature-extraction"
    other = f"the task {fitting[0]}" if fitting else f"the task {embeds} for its embeddings"
    return f"Choose a repository that was trained for {task.name}, or {other}."


def _lacks_a_head(config: dict[str, Any], weights: list[Path]) -> bool:
    """A config names the class that saved it, which need not have saved every layer."""
    headers = [safetensors_header(it) for it in weights]
    if not headers or None in headers or "pretrained_cfg" in config:
        return False  # the worker sees what is missing when it loads them
    names = config.get("id2label")
    classes = len(names) if isinstance(names, dict) else config.get("num_labels", 2)
    return not any(classes in it[:1] + it[-1:] for each in headers for it in _shapes(each or {}))


def _shapes(header: dict[str, Any]) -> Iterator[list[int]]:
    for name, entry in header.items():
        shape = entry.get("shape") if isinstance(entry, dict) else None
        if isinstance(shape, list) and not _NO_CLASS_HEAD.search(name):
            yield shape
