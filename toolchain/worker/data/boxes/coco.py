"""COCO's JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any

from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.boxes.annotations import (
    Annotations,
    Photo,
    Photos,
    box_at,
    numbers_in,
    of_the_split,
    require_most,
)
from toolchain.worker.data.listing import File
from toolchain.worker.data.records import read_text

_OF_OTHER_TASKS = re.compile(r"captions|person_keypoints|panoptic|image_info|stuff")
_PARTS = ("images", "annotations", "categories")


def find_coco(files: list[File], split: str | None) -> File | None:
    others = [it for it in files if not _OF_OTHER_TASKS.match(it.name)]
    found = of_the_split([it for it in others or files if _has_boxes(it)], split, by_name_too=True)
    if len(found) > 1:
        raise RecipeMismatch(
            f"both {found[0].id} and {found[1].id} hold boxes. Name one under data.args.labels."
        )
    return next(iter(found), None)


def _has_boxes(file: File) -> bool:
    content = file.path.read_bytes().replace(b"\0", b"")  # UTF-16 gets its own message later
    return b'"bbox"' in content and b'"image_id"' in content


def read_coco(file: File, photos: Photos) -> Annotations:
    text = read_text(file, "UTF-8")
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        where = f"{file.id}, line {getattr(error, 'lineno', 1)}"
        raise InputError(f"{where}: this is not JSON ({error}). Export the labels again.") from None
    if not isinstance(whole, dict) or not all(isinstance(whole.get(it), list) for it in _PARTS):
        raise InputError(
            f"{file.id}: this is not COCO's format, which has the lists {', '.join(_PARTS)}. Name "
            "another file under data.args.labels, or write `labels: none` there."
        )

    def entries(part: str, *keys: str) -> Iterator[tuple[str, Any]]:
        """Each one's line is that of its first key, which no other part has."""
        lines = _lines_with(f'"{keys[0]}"', text) if part != "categories" else iter(())
        for number, entry in enumerate(whole[part], 1):
            line = f", line {it}" if (it := next(lines, None)) else ""
            where = f"{file.id}{line} (entry {number} of `{part}`)"
            if lacking := [it for it in keys if not isinstance(entry, dict) or it not in entry]:
                raise InputError(f"{where}: there is no `{lacking[0]}`. Add it, or remove this.")
            yield where, entry

    by_id, missing, meant = dict[str, Photo | None](), [], dict[File, object]()
    for where, image in entries("images", "file_name", "id"):
        if str(image["id"]) in by_id:
            raise InputError(f"{where}: another image has the id {image['id']}. Change one.")
        size = numbers_in((image.get(it) or 0 for it in ("width", "height")), where)
        if not (found := photos.find(str(image["file_name"]), file, where)):
            missing.append((where, str(image["file_name"])))
        elif (earlier := meant.setdefault(found, image["file_name"])) != image["file_name"]:
            raise InputError(
                f"{where}: {found.id} is the only photo for both {earlier!r} and "
                f"{image['file_name']!r}. Add the other, or remove its entry."
            )
        by_id[str(image["id"])] = found and Photo(
            found, [], (size[0], size[1]) if all(size) else None
        )
    require_most(missing, len(by_id) - len(missing))
    used = {str(it.get("category_id")) for it in whole["annotations"] if isinstance(it, dict)}
    names = _classes([*entries("categories", "id", "name")], used)
    places = {str(it): place for place, it in enumerate(names)}
    for where, entry in entries("annotations", "image_id", "category_id", "bbox"):
        for key, known, part in (
            ("image_id", by_id, "images"),
            ("category_id", places, "categories"),
        ):
            if str(entry[key]) not in known:
                raise InputError(f"{where}: `{part}` has no id {entry[key]}. Correct its `{key}`.")
        if (photo := by_id[str(entry["image_id"])]) and photo.boxes is not None:
            kind, is_a_crowd = places[str(entry["category_id"])], entry.get("iscrowd") in (1, "1")
            photo.boxes.append(
                box_at(_corners(entry["bbox"], where), kind, where, is_a_crowd=is_a_crowd)
            )
    return Annotations([*filter(None, by_id.values())], [*names.values()], [*names])


def _lines_with(key: str, text: str) -> Iterator[int]:
    line, start = 1, 0
    for found in re.finditer(key, text):
        line, start = line + text.count("\n", start, found.start()), found.start()
        yield line


def _classes(categories: list[tuple[str, Any]], used: set[str]) -> dict[int, str]:
    """By id. Roboflow adds one as the parent of all the others, which no model has."""
    parents = {str(it.get("supercategory")) for _, it in categories if str(it["id"]) in used}
    return dict(
        sorted(
            (int(numbers_in([it["id"]], where)[0]), str(it["name"]))
            for where, it in categories
            if str(it["id"]) != "0" or "0" in used or str(it["name"]) not in parents
        )
    )


def _corners(box: object, where: str) -> list[float]:
    if not isinstance(box, list) or len(box) != 4:
        raise InputError(f"{where}: `bbox` is not [left, top, width, height]. Correct it.")
    left, top, width, height = numbers_in(box, where)
    return [left, top, left + width, top + height]
