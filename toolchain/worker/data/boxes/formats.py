"""Finds out in which format the data's boxes are."""

from codecs import BOM_UTF8
from collections.abc import Iterable
from pathlib import Path

from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.boxes.annotations import (
    Annotations,
    Photo,
    Photos,
    of_the_split,
    plain_path,
)
from toolchain.worker.data.boxes.coco import find_coco, read_coco
from toolchain.worker.data.boxes.pascal import find_pascal, read_pascal
from toolchain.worker.data.boxes.yolo import find_settings, read_yolo
from toolchain.worker.data.listing import NO_LABELS, File, find_files, find_labels

_JSON, _YAML, _XML, _TEXT = (".json",), (".yaml", ".yml"), (".xml",), (".txt", ".names", ".labels")


def read_annotations(
    root: Path, files: list[File], labels: str | Path | None, split: str | None
) -> Annotations:
    """`files` are all the photos. `labels` is a file or a folder."""
    photos, top = Photos(files), File("", str(root))
    found = None
    if labels is None:
        found = _found_in(top, photos, split)
    elif (root / (name := plain_path(str(labels)))).is_dir():
        folder = File(name if isinstance(labels, str) else labels.name, str(root / name))
        if not (found := _found_in(folder, photos, split)):
            raise RecipeMismatch(f"data.args.labels: {folder.id} holds no boxes for these photos.")
    elif labels != NO_LABELS:
        file = find_labels(root, labels, _JSON + _YAML)
        is_yolo = file.id.lower().endswith(_YAML)
        found = (
            read_yolo(file, find_files(top, _TEXT), photos, split)
            if is_yolo
            else read_coco(file, photos)
        )
    return found or Annotations(
        [Photo(it, None) for it in (of_the_split(files, split) if split else files)]
    )


def _found_in(folder: File, photos: Photos, split: str | None) -> Annotations | None:
    files = find_files(folder, _JSON + _YAML + _XML + _TEXT)
    jsons, yamls, xmls, texts = (
        [it for it in files if it.id.lower().endswith(each)] for each in (_JSON, _YAML, _XML, _TEXT)
    )
    # A set that has been converted for YOLO often keeps its source.
    settings = find_settings(yamls)
    yolo = settings and read_yolo(settings, texts, photos, split)
    if yolo and yolo.photos[0].boxes is not None:
        return yolo
    if coco := find_coco(jsons, split):
        return read_coco(coco, photos)
    _refuse_empty(it for it in xmls if _is_empty(it) and photos.find(it.name, it, it.id))
    if pascal := find_pascal(xmls, texts, split):
        return read_pascal(pascal, photos)
    if not (found := yolo or read_yolo(None, texts, photos, split)):
        _refuse_empty(filter(_is_empty, jsons))
    return found


def _is_empty(file: File) -> bool:
    with file.path.open("rb") as opened:
        return not any(line.removeprefix(BOM_UTF8).strip() for line in opened)


def _refuse_empty(files: Iterable[File]) -> None:
    """An export that failed would otherwise look like photos without labels."""
    for file in files:
        raise InputError(f"{file.id}: the file is empty. Export the labels again, or remove it.")
