"""Loading from a repository's files with transformers' own classes, never with code of its own."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
import transformers.modeling_layers  # every model needs it, and so a build imports it only once

from toolchain.worker import speedups
from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.core.upstream import apply_speedups
from toolchain.worker.models.assets import VOCABULARIES, files_matching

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


def config_if_any(repository: Path) -> Any:
    """The tokenizer of a model of the user's own may come without one."""
    return config(repository) if (repository / "config.json").is_file() else None


def model(repository: Path, auto_class: Any, *, unused: str | None = None, **options: Any) -> Any:
    """`unused` is a part that the task never calls, so the checkpoint may lack it."""
    described = config(repository)
    if type(described) not in getattr(auto_class, "_model_mapping", [type(described)]):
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


def class_with_projection(repository: Path) -> Any:
    """Of one half of a model such as CLIP, whose last layer AutoModel would leave out."""
    names = (it for it in config(repository).architectures or [] if it.endswith("WithProjection"))
    return getattr(transformers, next(names, ""), None)


def embeds_pictures_and_text(model: Any) -> bool:
    return hasattr(model, "get_image_features") and hasattr(model, "get_text_features")


def features(returned: Any) -> torch.Tensor:
    """Of `get_image_features` or `get_text_features`, which not every model wraps."""
    return returned if isinstance(returned, torch.Tensor) else returned.pooler_output


def has_a_tokenizer(repository: Path) -> bool:
    return bool(files_matching(repository, VOCABULARIES))


def tokenizer(repository: Path) -> Any:
    config_if_any(repository)
    _require_no_own_code(repository, "tokenizer_config.json", "tokenizer_class")
    # transformers would make up a tokenizer that knows no word.
    if not has_a_tokenizer(repository):
        raise InputError(
            "`model.hub` or `data.files.tokenizer` has no tokenizer. Name a folder with its files, "
            "such as tokenizer.json."
        )
    return transformers.AutoTokenizer.from_pretrained(repository, **_LOCAL)


def preprocessor_file(repository: Path) -> str:
    """Where among the assets its settings are, in the order in which transformers looks."""
    nested = settings(repository, "processor_config.json").keys()
    if nested & {"image_processor", "feature_extractor", "audio_processor"}:
        return "assets/processor_config.json"
    is_timm = not (repository / "preprocessor_config.json").is_file()
    return "assets/config.json" if is_timm else "assets/preprocessor_config.json"


def preprocessor(repository: Path, auto_class: Any) -> Any:
    config_if_any(repository)
    for key in ("image_processor_type", "feature_extractor_type"):
        _require_no_own_code(repository, "preprocessor_config.json", key)
    return auto_class.from_pretrained(repository, **_LOCAL)
