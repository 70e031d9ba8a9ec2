"""The `image-folder` loader for a Hub model, whose repository says how a picture is prepared."""

from pathlib import Path
from typing import Any

import torch
import transformers

from toolchain.worker.data.class_names import ClassNames
from toolchain.worker.data.hub_bytes import HubBytes
from toolchain.worker.data.image_folder import ImageFolder
from toolchain.worker.tasks import repository as hub


class HubImages(ImageFolder):
    def __init__(
        self, root: Path, *, repository: Path, task: str, pixels: str = "float", **selection: Any
    ) -> None:
        super().__init__(root, size=(1, 1), normalize="none", **selection)
        processor = hub.preprocessor(repository, transformers.AutoImageProcessor)

        def transform(image: Any) -> torch.Tensor:
            return processor(image, return_tensors="pt")["pixel_values"]

        self._transform = transform
        self.app_preprocessing = {
            "kind": "image",
            "channels": "RGB",
            "layout": "NCHW",
            "processor": "assets/preprocessor_config.json",
        }
        if pixels == "uint8":
            as_bytes = HubBytes(processor)
            self._give_bytes(as_bytes, as_bytes.normalization)
        self.app_labels, self.labels_are_folders = None, False
        if task != "image-classification":
            self._labels = {}
            return
        names = hub.config(repository).id2label
        self.app_labels = ClassNames(names).in_order()
        if selection.get("labels") is None:
            self._number_folders_as(names)

    def _number_folders_as(self, names: dict[int, str]) -> None:
        """Folders that are named as the model's classes need not be in the model's order."""
        classes = {name.casefold(): int(index) for index, name in names.items()}
        found = {
            file: [
                classes[it.casefold()] for it in file.split("/")[:-1] if it.casefold() in classes
            ]
            for file in self._labels
        }
        if all(found.values()):
            self._labels = {file: indexes[-1] for file, indexes in found.items()}
