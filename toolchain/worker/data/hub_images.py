"""The `image-folder` loader for a Hub model, whose repository says how a picture is prepared."""

import math
from pathlib import Path
from typing import Any

import torch
import transformers

from toolchain.worker.data.class_folders import ClassFolders
from toolchain.worker.data.class_names import ClassNames
from toolchain.worker.data.hub_bytes import HubBytes
from toolchain.worker.data.image_folder import ImageFolder, class_depth
from toolchain.worker.models import repository as hub

_NO_LABELS = "none"


class HubImages(ImageFolder):
    def __init__(
        self, root: Path, *, repository: Path, task: str, pixels: str = "float", **selection: Any
    ) -> None:
        is_labelled = task == "image-classification" and selection.get("labels") != _NO_LABELS
        if not is_labelled:
            selection["labels"] = None
        super().__init__(root, size=(1, 1), normalize="none", **selection)
        processor = hub.preprocessor(repository, transformers.AutoImageProcessor)

        def transform(image: Any) -> torch.Tensor:
            return processor(image, return_tensors="pt")["pixel_values"]

        self._transform = transform
        self.app_preprocessing = {
            "kind": "image",
            "channels": "RGB",
            "layout": "NCHW",
            "processor": hub.preprocessor_file(repository),
        } | _timm_steps(processor)
        if pixels == "uint8":
            as_bytes = HubBytes(processor)
            self._give_bytes(as_bytes, as_bytes.normalization)
        folders, self.app_labels = self.app_labels, None
        if not is_labelled:
            self._labels = {}
        if task == "image-classification":
            names = hub.config(repository).id2label
            self.app_labels = ClassNames(names).in_order()
            if folders:
                self._number_as(ClassFolders(names, folders))

    def _number_as(self, classes: ClassFolders) -> None:
        """The model's classes need not be in the order of the folders, nor as few."""
        depth = class_depth(self._files)
        self._labels = {it: classes.index(it.split("/")[depth:-1]) for it in self._labels}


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
