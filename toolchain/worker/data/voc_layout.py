"""Finds the photos and masks of one split in a Pascal VOC tree."""

import unicodedata
from pathlib import Path
from typing import NamedTuple

from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.decoding import decoding
from toolchain.worker.data.images import SUFFIXES
from toolchain.worker.data.listing import File, find_files, subfolders

_MAX_WRAPPERS = 5
_LISTS = "ImageSets/Segmentation"


class Sample(NamedTuple):
    id: str
    photo: File
    mask: File | None


def find_split(root: Path, split: str) -> list[Sample]:
    """The split's samples in the order of their ids. Masks are there for all or for none."""
    tree, listing = _find_list(root, split)
    with decoding(listing.id, "Save it as UTF-8 text with one id a line."):
        text = unicodedata.normalize("NFC", listing.path.read_text(encoding="utf-8-sig"))
    lines = {line.strip(): at for at, line in enumerate(text.split("\n"), 1) if line.strip()}
    if not lines:
        raise InputError(f"{listing.id}: the list is empty. Choose another data.args.split.")

    def pick(folder: str, suffixes: tuple[str, ...]) -> dict[str, File]:
        files = _by_stem(tree, folder, suffixes)
        for name, line in lines.items():
            if len(found := files.get(name, [])) != 1:
                raise InputError(
                    f"{listing.id}, line {line}: {folder} has {len(found) or 'no'} images for "
                    f"{name!r}. Keep exactly one there, or remove the line."
                )
        return {name: files[name][0] for name in lines}

    photos = pick("JPEGImages", SUFFIXES)
    # The challenge publishes no masks for its test split.
    labelled = (tree.path / "SegmentationClass").is_dir() or split != "test"
    masks = pick("SegmentationClass", (".png",)) if labelled else {}
    return [Sample(name, photos[name], masks.get(name)) for name in sorted(lines)]


def _by_stem(tree: File, folder: str, suffixes: tuple[str, ...]) -> dict[str, list[File]]:
    start = len(f"{tree.id}/{folder}/".lstrip("/"))
    files: dict[str, list[File]] = {}
    for file in find_files(tree, suffixes, f"{folder}/**"):
        files.setdefault(file.id[start:].rpartition(".")[0], []).append(file)
    return files


def _find_list(root: Path, split: str) -> tuple[File, File]:
    """The outermost VOC tree that has the split, and the split's list of ids."""
    level = [File("", str(root))]
    splits: set[str] = set()
    for _ in range(_MAX_WRAPPERS + 1):
        trees = [folder for folder in level if (folder.path / _LISTS).is_dir()]
        lists = [(t, file) for t in trees for file in find_files(t, (".txt",), f"{_LISTS}/*")]
        splits |= {file.name.rpartition(".")[0] for _, file in lists}
        found = [(tree, file) for tree, file in lists if file.name.rpartition(".")[0] == split]
        if len(found) > 1:
            raise InputError(
                f"Both {found[0][1].id} and {found[1][1].id} list the split {split!r}. "
                "Point data.source at one VOC folder."
            )
        if found:
            return found[0]
        level = [child for folder in level if folder not in trees for child in subfolders(folder)]
    if splits:
        raise RecipeMismatch(
            f"data.args.split: {_LISTS} has no {split}.txt. "
            f"Choose one of: {', '.join(sorted(splits))}."
        )
    raise InputError(
        f"The data has no lists of ids in {_LISTS}, so it is not in the layout of Pascal VOC. "
        "Check data.source, or use the `image-folder` loader for plain photos."
    )
