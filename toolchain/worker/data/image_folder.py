"""The `image-folder` loader."""

import posixpath
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from toolchain.protocol.jobs import Normalization
from toolchain.worker.core.errors import InputError
from toolchain.worker.data.class_folders import ClassFolders
from toolchain.worker.data.class_names import ClassNames, listed_classes
from toolchain.worker.data.images import SUFFIXES, UNSUPPORTED_SUFFIXES, read_rgb
from toolchain.worker.data.labels import labels_from_file
from toolchain.worker.data.listing import NO_LABELS, File, find_samples, subfolders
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
        classes: str | Path | None = None,
        pixels: str = "float",
        known_classes: list[str] | None = None,
    ) -> None:
        transform = Transform(size, normalize, resize, interpolation)
        self._transform: Callable[[Any], torch.Tensor] = transform
        self.app_preprocessing = transform.described
        if pixels == "uint8":
            self._give_bytes(transform.as_bytes, transform.normalization())
        self._files, self._labels = find_images(root, glob), dict[str, int]()
        self.app_labels = names = listed_classes(root, classes) or known_classes
        if labels is None:
            self._labels, folders = _labels_from_folders(self._files)
            self.app_labels = names or folders
            if names and folders:  # the model's classes need not be in this order, nor as few
                known, depth = (
                    ClassFolders(dict(enumerate(names)), folders),
                    class_depth(self._files),
                )
                self._labels = {it: known.index(it.split("/")[depth:-1]) for it in self._labels}
        elif labels != NO_LABELS:
            named = ClassNames(dict(enumerate(names))) if names else None
            self._labels = labels_from_file(root, labels, self._files, named)

    def _give_bytes(
        self, transform: Callable[[Any], torch.Tensor], normalization: Normalization
    ) -> None:
        self._transform, self.normalization_in_the_model = transform, normalization
        self.app_preprocessing = as_bytes_described(self.app_preprocessing)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int | None]:
        file = self._files[index]
        return self._transform(read_rgb(file)), self._labels.get(file.id)

    def sample_id(self, index: int) -> str:
        return self._files[index].id


def find_images(root: Path, glob: str | None) -> list[File]:
    files = find_samples(root, glob, SUFFIXES + UNSUPPORTED_SUFFIXES, "image")
    for file in files:
        if file.id.lower().endswith(UNSUPPORTED_SUFFIXES):
            raise InputError(
                f"{file.id}: this image format is not supported. Convert such files to JPEG or "
                "PNG, or leave them out with data.args.glob."
            )
    return files


def as_bytes_described(steps: dict[str, Any]) -> dict[str, Any]:
    kept = {key: it for key, it in steps.items() if key not in ("divide_by", "mean", "std")}
    return kept | {"layout": "NHWC", "normalized_by_the_file": True}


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
