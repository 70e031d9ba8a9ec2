"""The `image-folder` loader for a Hub model, whose repository says how a picture is prepared."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from toolchain.worker.data.class_names import ClassNames
from toolchain.worker.data.hub_bytes import HubBytes
from toolchain.worker.data.hub_steps import steps_of
from toolchain.worker.data.image_folder import ImageFolder
from toolchain.worker.data.listing import NO_LABELS
from toolchain.worker.models import repository as hub


class HubImages(ImageFolder):
    def __init__(
        self, root: Path, *, repository: Path, task: str, pixels: str = "float", **selection: Any
    ) -> None:
        if task != "image-classification":
            selection["labels"] = NO_LABELS
        if task != "image-feature-extraction":
            selection["known_classes"] = ClassNames(hub.config(repository).id2label).in_order()
        super().__init__(root, size=(1, 1), normalize="none", **selection)
        processor = hub.preprocessor(repository, transformers.AutoImageProcessor)
        self._transform = partial(processed, processor)
        self.app_preprocessing = {
            "kind": "image",
            "channels": "RGB",
            "layout": "NCHW",
            "processor": hub.preprocessor_file(repository),
        } | (_timm_steps(processor) or steps_of(processor))
        if pixels == "uint8":
            as_bytes = HubBytes(processor)
            self._give_bytes(as_bytes, as_bytes.normalization)


def processed(processor: Any, image: Any) -> torch.Tensor:
    return processor(image, return_tensors="pt")["pixel_values"]


def _timm_steps(processor: Any) -> dict[str, Any]:
    """Only timm can read its settings, so they are spelled out as for a model of one's own."""
    stated = getattr(processor, "data_config", None)
    if not stated:
        return {}
    size = list(stated["input_size"][1:])
    steps = {"size": size, "interpolation": stated["interpolation"], "divide_by": 255}
    if stated["crop_mode"] == "center" and size[0] == size[1]:
        steps["resize"] = math.floor(size[0] / stated["crop_pct"])
    else:
        steps |= {key: stated[key] for key in ("crop_mode", "crop_pct")}
    return steps | {key: list(stated[key]) for key in ("mean", "std")}
