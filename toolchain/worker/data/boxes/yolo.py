"""YOLO's folders: one text file for each photo, and a `data.yaml` or a list of the classes."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

import yaml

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
    plain_path,
    require_most,
)
from toolchain.worker.data.listing import File
from toolchain.worker.data.records import read_lines, read_text

LISTS_OF_CLASSES = ("classes.txt", "obj.names", "_darknet.labels")
_LARGEST_FRACTION = 1.05
_IMAGES = re.compile(r"(.*/|)(?:images|jpegimages)/")


def find_settings(files: list[File]) -> File | None:
    found = [
        it
        for it in files
        if re.search(rb"(?m)^(\xef\xbb\xbf)?names\s*:", it.path.read_bytes().replace(b"\0", b""))
    ]
    found = [it for it in found if it.name.lower() == "data.yaml"] or found
    if len(found) > 1:
        raise RecipeMismatch(
            f"both {found[0].id} and {found[1].id} name classes. Name one under data.args.labels."
        )
    return next(iter(found), None)


def read_yolo(
    settings: File | None, texts: list[File], photos: Photos, split: str | None
) -> Annotations | None:
    """None if no photo has a file of labels. Otherwise a photo without one shows nothing."""
    stated, by_path = _settings(settings) if settings else {}, {it.id.lower(): it for it in texts}
    names = _names(settings, stated["names"]) if settings else _listed_names(texts)
    chosen = _split(settings, stated, by_path, photos, split) if settings else None
    labels = {it: _label_of(it, by_path) for it in chosen or of_the_split(photos.files, split)}
    if not any(labels.values()):
        return Annotations([Photo(it, None) for it in labels], names) if settings else None
    has_points = "kpt_shape" in stated
    found = (
        Photo(photo, [*_boxes(file, names, has_points)] if file else [], has_fractions=True)
        for photo, file in labels.items()
    )
    return Annotations(list(found), names)


def _settings(file: File) -> dict[str, Any]:
    try:  # as text, since a class may be called `no` or `007`
        stated = yaml.load(read_text(file, "UTF-8"), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise InputError(f"{file.id}, line {line}: this is not YAML. Correct it.") from None
    return {"names": None} | (stated if isinstance(stated, dict) else {})


def _names(file: File, stated: object) -> list[str]:
    if isinstance(stated, dict):
        stated = [stated.get(str(it)) for it in range(len(stated))]
    if not (stated and isinstance(stated, list) and all(isinstance(it, str) for it in stated)):
        raise InputError(
            f"{file.id}: `names` has to be a list, or to number the classes from 0. Correct it."
        )
    return stated


def _listed_names(texts: list[File]) -> list[str] | None:
    file = next((it for it in texts if it.name.lower() in LISTS_OF_CLASSES), None)
    return [name for _, name in read_lines(file)] if file else None


def _split(
    file: File, stated: dict[str, Any], texts: dict[str, File], photos: Photos, split: str | None
) -> list[File] | None:
    keys = [it for it in stated if is_in_split(it, split) and stated[it]]
    if not keys and split:
        raise RecipeMismatch(f"data.args.split: {file.id} has no `{split}`. Correct or remove it.")
    chosen = dict[File, None]()
    for entry in (it for key in keys for it in _one_or_many(stated[key])):
        found = _photos_at(plain_path(str(entry)).lower(), texts, photos)
        if not found:
            raise InputError(
                f"{file.id}: `{keys[0]}` is {entry!r}, where the data has no photo. Correct it, "
                "or choose another data.args.split."
            )
        chosen |= dict.fromkeys(found)
    return [*chosen] or None


def _one_or_many(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _photos_at(path: str, texts: dict[str, File], photos: Photos) -> list[File]:
    """The path may start on another machine, or with a `..` too many, so its end counts."""
    parts = [it for it in path.split("/") if it not in ("", ".", "..")]
    for start in range(len(parts)):
        end = "/" + "/".join(parts[start:])
        if listing := next((it for name, it in texts.items() if f"/{name}".endswith(end)), None):
            lines = [(f"{listing.id}, line {at}", it) for at, it in read_lines(listing)]
            found = [photos.find(name, listing, where) for where, name in lines]
            require_most(
                [it for it, own in zip(lines, found, strict=True) if not own],
                len(found) - found.count(None),
            )
            return [*filter(None, found)]
        # `images` alone would take the photos of every split.
        if (start == 0 or end != "/images") and (
            inside := [it for it in photos.files if f"{end}/" in f"/{it.id.lower()}"]
        ):
            return inside
    return [] if parts else photos.files


def _label_of(photo: File, texts: dict[str, File]) -> File | None:
    beside = f"{posixpath.splitext(photo.id.lower())[0]}.txt"
    apart = _IMAGES.sub(r"\1labels/", beside, 1)
    return texts.get(apart) or texts.get(beside) or texts.get(f"labels/{beside}")


def _boxes(file: File, names: list[str] | None, has_points: bool) -> Iterator[Box]:
    for line, text in read_lines(file):
        cells = text.split() if len(text.split()) > 1 else text.split(",")
        kind, *numbers = numbers_in(
            (it.rstrip(",") for it in cells), where := f"{file.id}, line {line}"
        )
        is_an_outline = len(numbers) > 5 and len(numbers) % 2 == 0 and not has_points
        if len(numbers) < 4 or (len(numbers) > 5 and not (is_an_outline or has_points)):
            raise InputError(
                f"{where}: the line has {len(cells)} numbers. Write the class, and then the "
                "centre's x and y, the width and the height."
            )
        if kind != int(kind) or not 0 <= kind < (len(names) if names else 2**31):
            known = f"from 0 to {len(names) - 1}" if names else "from 0"
            raise InputError(f"{where}: there is no class {kind:g}. Write a whole number {known}.")
        numbers = numbers if is_an_outline else numbers[:4]
        if max(numbers) > _LARGEST_FRACTION:
            raise InputError(
                f"{where}: {max(numbers):g} is not a fraction. Divide by the photo's size."
            )
        x, y, width, height = numbers[:4]
        corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        if is_an_outline:
            corners = [end(numbers[axis::2]) for end in (min, max) for axis in (0, 1)]
        yield box_at(corners, int(kind), where)
