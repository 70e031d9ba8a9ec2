"""The `detection` loader."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.boxes.annotations import Annotations, Photo
from toolchain.worker.data.boxes.formats import read_annotations
from toolchain.worker.data.class_folders import letters_of
from toolchain.worker.data.class_names import listed_classes
from toolchain.worker.data.image_folder import as_bytes_described, find_images
from toolchain.worker.data.images import SUFFIXES, read_rgb
from toolchain.worker.data.listing import File, find_files
from toolchain.worker.data.placement import WholePhoto
from toolchain.worker.data.transform import Normalize

# Pascal VOC's names for COCO's classes, which many models for COCO have too.
_USUAL_NAMES = {
    "aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv",
}  # fmt: skip
_SAME_SHAPE_WITHIN = 0.02


class Detection:
    """Whole photos. A label has their boxes in pixels of the input, as torchvision names them."""

    def __init__(
        self,
        root: Path,
        *,
        size: Sequence[int],
        normalize: Normalize,
        fit: str = "stretch",
        glob: str | None = None,
        labels: str | Path | None = None,
        split: str | None = None,
        classes: str | Path | None = None,
        pixels: str = "float",
        known_classes: list[str] | None = None,
    ) -> None:
        self._transform, self._gives_bytes = WholePhoto(size, normalize, fit), pixels == "uint8"
        self.app_preprocessing = self._transform.described
        if self._gives_bytes:
            self.normalization_in_the_model = self._transform.normalization()
            self.app_preprocessing = as_bytes_described(self.app_preprocessing)
        selected, every = find_images(root, glob), find_files(File("", str(root)), SUFFIXES)
        found = read_annotations(root, every, labels, split)
        wanted = set(selected)
        self._photos = sorted(
            (it for it in found.photos if it.file in wanted), key=lambda it: it.file
        )
        if not self._photos:
            raise InputError(
                f"No photo that has labels is selected; {selected[0].id} has none. Correct "
                "data.args.glob or data.args.split, or write `labels: none` there."
            )
        names = listed_classes(root, classes) or known_classes
        self._numbers = _numbers(found._replace(photos=self._photos), names) if names else {}
        self.app_labels, self.ids_of_the_labels = names or found.names, None if names else found.ids

    def __len__(self) -> int:
        return len(self._photos)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, dict[str, torch.Tensor] | None]:
        photo = self._photos[index]
        image = _as_labelled(photo)
        pixels = (self._transform.as_bytes if self._gives_bytes else self._transform)(image)
        if photo.boxes is None:
            return pixels, None
        size = (1, 1) if photo.has_fractions else photo.size or image.size
        for box in photo.boxes:
            if box.corners[0] > size[0] or box.corners[1] > size[1] or min(box.corners[2:]) < 0:
                raise InputError(
                    f"{box.where}: the box lies outside {photo.file.id}, which is {image.width}x"
                    f"{image.height}. Correct or remove it."
                )
        boxes = torch.tensor([it.corners for it in photo.boxes], dtype=torch.float64).view(-1, 4)
        boxes = boxes * torch.tensor(image.size * 2) / torch.tensor(size * 2)
        kinds = [self._numbers.get(it.kind, it.kind) for it in photo.boxes]
        return pixels, {
            "boxes": self._transform.placement(image.size).into_the_input(boxes).float(),
            "labels": torch.tensor(kinds, dtype=torch.int64),
            "iscrowd": torch.tensor([it.is_a_crowd for it in photo.boxes], dtype=torch.int64),
        }

    def sample_id(self, index: int) -> str:
        return self._photos[index].file.id


def _as_labelled(photo: Photo) -> Image.Image:
    """Some tools ignore EXIF's orientation, which only the size that they state can show."""
    for upright in (True, False):
        image = read_rgb(photo.file, upright=upright)
        width, height = photo.size or image.size
        if abs(width * image.height / (height * image.width) - 1) <= _SAME_SHAPE_WITHIN:
            return image
    where = f"{photo.boxes[0].where}: " if photo.boxes else ""
    raise InputError(
        f"{where}the labels are for a photo of {width:g}x{height:g}, but {photo.file.id} is "
        f"{image.width}x{image.height}. Export the photos and the labels together."
    )


def _plain(name: str) -> str:
    return _USUAL_NAMES.get(letters := letters_of(name), letters)


def _numbers(found: Annotations, known: list[str]) -> dict[int, int]:
    """The model's class for each one that the photos have."""
    numbers: dict[int, int] = {}
    for box in (it for photo in found.photos for it in photo.boxes or () if it.kind not in numbers):
        name: str | int = box.kind
        meanings = [box.kind] if box.kind < len(known) else []
        if found.names:
            name = found.names[box.kind]
            meanings = [at for at, it in enumerate(known) if it == name]
            meanings = meanings or [at for at, it in enumerate(known) if _plain(it) == _plain(name)]
        if len(meanings) != 1:
            raise InputError(
                f"{box.where}: the class {name!r} is {'twice' if meanings else 'not'} among the "
                f"model's, which are {', '.join(known[:8])}{', ...' * (len(known) > 8)}. Rename "
                "it, or list the data's names in the model's order, in a file under "
                "data.args.classes."
            )
        numbers[box.kind] = meanings[0]
    return numbers
