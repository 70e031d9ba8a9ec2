"""How a model's pictures are normalized, as far as its weights and the files with them say."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from toolchain.recipe.loaders import Normalization
from toolchain.recipe.shipped import IMAGES
from toolchain.store import hub, repository
from toolchain.store.checkpoints import json_object, safetensors_header
from toolchain.store.sources import SourceStore

_SETTINGS = (
    "config.json", "preprocessor_config.json", "processor_config.json", "open_clip_config.json",
)  # fmt: skip
# Where timm, transformers and OpenCLIP nest it.
_SECTIONS = ("pretrained_cfg", "image_processor", "preprocess_cfg")
# A config beside a file of another name may be that of another model.
_STANDARD_STEMS = ("model", "pytorch_model", "open_clip_model", "open_clip_pytorch_model")
# Steps of some processors that no mean and deviation can stand for.
_FURTHER_STEPS = ("do_flip_channel_order", "rescale_offset", "include_top")


def by_torchvision(sha256: str) -> list[Normalization]:
    listed = json.loads((IMAGES / "torchvision-weights.json").read_bytes())
    return _stated_in(it for it in listed if sha256.startswith(tuple(it["sha256_starts"])))


def on_the_hub(urls: Iterable[str], store: SourceStore) -> list[Normalization]:
    """In the settings beside the first of these files that lies in a model's repository."""
    if not (place := next(filter(None, map(hub.file_in_a_repository, urls)), None)):
        return []
    name, revision, path = place
    listing = repository.describe(name, revision, store)
    beside = (str(Path(path).with_name(it)) for it in _SETTINGS)
    return in_files(listing.fetched(it, store).path for it in beside if it in listing.names)


def in_files(settings: Iterable[Path]) -> list[Normalization]:
    return _stated_in(json_object(it.read_bytes()) or {} for it in settings)


def with_weights(weights: Path) -> list[Normalization]:
    """In a folder of weights, or in and beside one file of them."""
    if weights.is_dir():
        files = [it for it in sorted(weights.rglob("*")) if it.is_file()]
        checkpoints = [it for it in files if it.suffix.lower() == ".safetensors"]
    else:
        checkpoints, is_standard = [weights], weights.stem in _STANDARD_STEMS
        files = [it for it in map(weights.with_name, _SETTINGS) if is_standard and it.is_file()]
    settings = (it for it in files if it.name in _SETTINGS)
    return in_files(settings) + _stated_in(map(_metadata, checkpoints))


def _metadata(checkpoint: Path) -> dict[str, Any]:
    """safetensors stores only text, so lists are written as JSON or as Python prints them."""
    stated, values = (safetensors_header(checkpoint) or {}).get("__metadata__"), {}
    for key, text in stated.items() if isinstance(stated, dict) else ():
        with suppress(ValueError, RecursionError):
            items = json.loads(f"[{str(text).strip('()')}]".lower())
            values[key] = items[0] if len(items) == 1 else items
    return values


def _stated_in(settings: Iterable[dict[str, Any]]) -> list[Normalization]:
    found = []
    for section in (it for each in settings for it in _sections(each)):
        # Whatever is absent or malformed states nothing.
        with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
            found.append(_normalization(section))
    return found


def _sections(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for section in (settings, *map(settings.get, _SECTIONS)):
        if isinstance(section, dict) and not any(map(section.get, _FURTHER_STEPS)):
            yield section


def _normalization(stated: dict[str, Any]) -> Normalization:
    """For pixels from 0 to 1."""
    if stated.get("do_normalize") is False:
        mean, std = 0, 1
    else:
        mean, std = (stated.get(f"image_{it}") or stated[it] for it in ("mean", "std"))
    white = 255 * stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 255
    means, stds = (
        [each / round(white, 9) for each in (it if isinstance(it, list) else [it] * 3)]
        for it in (mean, std)
    )
    if not all(0 <= it <= 1 for it in means):
        raise ValueError("it is for bytes, in an order of colours that it does not state")
    return Normalization.model_validate({"mean": means, "std": stds})
