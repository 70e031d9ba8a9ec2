"""The built-in loaders. Each is called as ``loader(root, **args)``."""

from collections.abc import Callable
from typing import Any

from toolchain.worker.data.detection import Detection
from toolchain.worker.data.image_folder import ImageFolder
from toolchain.worker.data.tensors import Tensors
from toolchain.worker.data.voc import VocSegmentation

LOADERS: dict[str, Callable[..., Any]] = {
    "image-folder": ImageFolder,
    "voc-segmentation": VocSegmentation,
    "detection": Detection,
    "tensors": Tensors,
}
