"""Pascal VOC's XML: one file for each photo."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.boxes.annotations import (
    Annotations,
    Box,
    Photo,
    Photos,
    box_at,
    is_in_split,
    numbers_in,
    of_the_split,
    require_most,
)
from toolchain.worker.data.listing import File
from toolchain.worker.data.records import read_lines

_SIDES = ("xmin", "ymin", "xmax", "ymax")


def find_pascal(files: list[File], texts: list[File], split: str | None) -> list[File]:
    files = [
        it
        for it in files
        if re.search(rb"<annotation[\s>]", it.path.read_bytes().replace(b"\0", b""))
    ]
    lists = [it for it in texts if "/imagesets/main/" in f"/{it.id.lower()}" and "_" not in it.name]
    if not (files and lists):
        return of_the_split(files, split)
    if not (chosen := [it for it in lists if is_in_split(it.name, split)]) and split:
        raise RecipeMismatch(f"data.args.split: ImageSets/Main has no {split}.txt. Correct it.")
    stems = {line.split()[0] for it in chosen for _, line in read_lines(it)}
    return [it for it in files if Path(it.name).stem in stems] or files


def read_pascal(files: list[File], photos: Photos) -> Annotations:
    found, missing, kinds = list[Photo](), [], dict[str, int]()
    for file in files:
        try:
            root = ElementTree.fromstring(content := file.path.read_bytes().lstrip())
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            where = f"{file.id}, line {getattr(error, 'position', [1])[0]}"
            raise InputError(
                f"{where}: this is not XML ({error}). Save it again as UTF-8."
            ) from None
        boxes = [*_boxes(file, root, content, kinds)]
        # Photos get renamed together with their labels, and `filename` stays as it was.
        stated = root.findtext("filename") or Path(file.name).stem
        if not (
            photo := photos.find(file.name, file, file.id) or photos.find(stated, file, file.id)
        ):
            missing.append((file.id, stated))
            continue
        sides = ((root.findtext(f"size/{it}") or "").strip() or 0 for it in ("width", "height"))
        width, height = numbers_in(sides, file.id)
        found.append(Photo(photo, boxes, (width, height) if width and height else None))
    require_most(missing, len(found))
    places = {kinds[name]: place for place, name in enumerate(sorted(kinds))}
    for each in (it.boxes or [] for it in found):
        each[:] = [it._replace(kind=places[it.kind]) for it in each]
    return Annotations(found, sorted(kinds) or None)


def _boxes(
    file: File, root: ElementTree.Element, content: bytes, kinds: dict[str, int]
) -> Iterator[Box]:
    starts = re.finditer(rb"<object[\s>]", content)
    for each in root.findall("object"):
        line = content.count(b"\n", 0, it.start()) + 1 if (it := next(starts, None)) else 1
        where, name = f"{file.id}, line {line}", (each.findtext("name") or "").strip()
        sides = [each.findtext(f"bndbox/{it}") for it in _SIDES]
        if not name or None in sides:
            raise InputError(
                f"{where}: the object needs a `name`, and a `bndbox` with {', '.join(_SIDES)}. "
                "Add them, or remove it."
            )
        # The challenge counts a difficult object neither way, as COCO does with a crowd.
        is_difficult = (each.findtext("difficult") or "").strip().lower() in ("1", "true")
        kind = kinds.setdefault(name, len(kinds))
        yield box_at(numbers_in(sides, where), kind, where, is_a_crowd=is_difficult)
