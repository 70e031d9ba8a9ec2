"""Small data sets for the loaders' tests."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image

from toolchain.worker.data import LOADERS


def real_data(name: str) -> Path:
    if not (folder := os.environ.get("PTEBUILD_TEST_DATA")):
        pytest.skip("needs real photos: set PTEBUILD_TEST_DATA")
    return Path(folder, name)


def noise(height: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)


def put_images(root: Path, *names: str) -> None:
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2)).save(root / name, "PNG")


def labels_of(root: Path, **args: Any) -> dict[str, int | None]:
    """Each sample's label by its id, in the order of the samples."""
    data = LOADERS["image-folder"](root, size=[2, 2], normalize="none", **args)
    return {data.sample_id(index): data[index][1] for index in range(len(data))}
