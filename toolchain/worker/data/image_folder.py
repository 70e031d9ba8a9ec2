"""The `image-folder` loader."""

import posixpath
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from toolchain.protocol.jobs import Normalization
from toolchain.worker.core.errors import InputError
from toolchain.worker.data.images import SUFFIXES, UNSUPPORTED_SUFFIXES, read_rgb
from toolchain.worker.data.labels import labels_from_file
from toolchain.worker.data.listing import File, find_samples, subfolders
from toolchain.worker.data.transform import Normalize, Transform

_SPLITS = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})


class ImageFolder:
    """Images under a folder, labelled by a CSV file, by their class folders, or not at all."""

    def __init__(
        self,
        root: Path,
        *,
        size: Sequence[int],
        normalize: Normalize,
        resize: int | None = None,
        interpolation: str = "bilinear",
        glob: str | None = None,
        labels: str | Path | None = None,
        pixels: str = "float",
    ) -> None:
        transform = Transform(size, normalize, resize, interpolation)
        self._transform: Callable[[Any], torch.Tensor] = transform
        self.app_preprocessing = transform.described
        if pixels == "uint8":
            self._give_bytes(transform.as_bytes, transform.normalization())
        self._files = find_samples(root, glob, SUFFIXES + UNSUPPORTED_SUFFIXES, "image")
        for file in self._files:
            if file.id.lower().endswith(UNSUPPORTED_SUFFIXES):
                raise InputError(
                    f"{file.id}: this image format is not supported. Convert such files to JPEG "
                    "or PNG, or leave them out with data.args.glob."
                )
        self._labels, self.app_labels = (
            _labels_from_folders(self._files)
            if labels is None
            else (labels_from_file(root, labels, self._files), None)
        )

    def _give_bytes(
        self, transform: Callable[[Any], torch.Tensor], normalization: Normalization
    ) -> None:
        self._transform, self.normalization_in_the_model = transform, normalization
        stated = self.app_preprocessing.items()
        kept = {key: it for key, it in stated if key not in ("divide_by", "mean", "std")}
        self.app_preprocessing = kept | {"layout": "NHWC", "normalized_by_the_file": True}

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int | None]:
        file = self._files[index]
        return self._transform(read_rgb(file)), self._labels.get(file.id)

    def sample_id(self, index: int) -> str:
        return self._files[index].id


def class_depth(files: list[File]) -> int:
    """The level where the images part ways. The folders above it are wrappers."""
    wrappers = posixpath.commonpath(list({posixpath.dirname(file.id) for file in files}))
    return len(Path(wrappers).parts)


def _labels_from_folders(files: list[File]) -> tuple[dict[str, int], list[str] | None]:
    paths, depth = [file.id.split("/") for file in files], class_depth(files)
    wrappers = "/".join(paths[0][:depth])
    used = {path[depth].lower() for path in paths if len(path) > depth + 1}
    if used <= _SPLITS:
        return {}, None
    parent = File(wrappers, str(files[0].path.parents[len(paths[0]) - depth - 1]))
    # Folders that are empty or outside the glob keep their number, so the others do too.
    classes = {folder.name: index for index, folder in enumerate(subfolders(parent))}
    labels = {
        file.id: classes[path[depth]]
        for file, path in zip(files, paths, strict=True)
        if len(path) > depth + 1
    }
    return labels, list(classes)
