"""Loading from a repository's files with transformers' own classes, never with code of its own."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

from toolchain.worker import speedups
from toolchain.worker.errors import InputError, RecipeMismatch
from toolchain.worker.tasks.assets import VOCABULARIES, assets_of
from toolchain.worker.upstream import apply_speedups

_LOCAL = {"local_files_only": True, "trust_remote_code": False}


def settings(repository: Path, name: str) -> Any:
    """One of its JSON files, which is empty if the repository lacks it."""
    file = repository / name
    return json.loads(file.read_text("utf-8-sig")) if file.is_file() else {}


def _require_no_own_code(repository: Path, name: str, key: str) -> None:
    stated = settings(repository, name)
    classes = [it] if isinstance(it := stated.get(key) or [], str) else it
    foreign = [it for it in classes if not hasattr(transformers, it.removesuffix("Fast"))]
    is_unknown = stated.get("model_type", "bert") not in transformers.CONFIG_MAPPING
    what = ", ".join(foreign) or stated.get("model_type")
    if "auto_map" in stated and (foreign or is_unknown):
        raise RecipeMismatch(
            f"`model.hub` needs remote code for {what}, as `auto_map` in its {name} says, and "
            "ptebuild never runs that. Copy the code that you trust into a `model.factory`."
        )
    if is_unknown:
        raise RecipeMismatch(
            f"transformers {transformers.__version__} does not know the architecture {what}. Name "
            "a later transformers under `toolchain.packages`."
        )


def config(repository: Path) -> Any:
    if not (repository / "config.json").is_file():
        raise RecipeMismatch("`model.hub` has no config.json, so transformers cannot load it")
    _require_no_own_code(repository, "config.json", "architectures")
    return transformers.AutoConfig.from_pretrained(repository, **_LOCAL)


def model(repository: Path, auto_class: Any, *, unused: str | None = None, **options: Any) -> Any:
    """`unused` is a part that the task never calls, so the checkpoint may lack it."""
    described = config(repository)
    if type(described) not in auto_class._model_mapping:
        raise RecipeMismatch(
            f"the architecture {described.model_type} does not do this task. Correct `model.task`."
        )
    apply_speedups(speedups.__name__, speedups.FOR_HUB_MODELS)
    transformers.logging.disable_progress_bar()
    loaded, report = auto_class.from_pretrained(
        repository, dtype=torch.float32, output_loading_info=True, **_LOCAL, **options
    )
    if missing := sorted(it for it in report["missing_keys"] if not unused or unused not in it):
        raise RecipeMismatch(
            f"the checkpoint lacks {len(missing)} weights of {type(loaded).__name__}, such as "
            f"{missing[0]}, which would be random. Choose a repository that was trained for this "
            "task, or correct `model.task`."
        )
    loaded.lacks_unused = bool(report["missing_keys"])
    return loaded.eval()


def tokenizer(repository: Path) -> Any:
    config(repository)
    _require_no_own_code(repository, "tokenizer_config.json", "tokenizer_class")
    # transformers would make up a tokenizer that knows no word.
    if not assets_of(repository, VOCABULARIES):
        raise InputError("`model.hub` has no tokenizer. Add its files, such as tokenizer.json.")
    return transformers.AutoTokenizer.from_pretrained(repository, **_LOCAL)


def preprocessor(repository: Path, auto_class: Any) -> Any:
    config(repository)
    for key in ("image_processor_type", "feature_extractor_type"):
        _require_no_own_code(repository, "preprocessor_config.json", key)
    return auto_class.from_pretrained(repository, **_LOCAL)
