"""VOC photos and masks arrive as torchvision gives them, and stay aligned."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.datasets import VOCSegmentation

from tests.worker.data_helpers import noise, real_data
from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data import LOADERS

PHOTO = noise(4, 6)
IDS = PHOTO[..., 0]


def make_voc(tree: Path, stored: np.ndarray = PHOTO, orientation: int = 1) -> None:
    for folder in ("JPEGImages", "SegmentationClass", "ImageSets/Segmentation"):
        (tree / folder).mkdir(parents=True)
    (tree / "ImageSets/Segmentation/val.txt").write_bytes(b"\xef\xbb\xbfb \r\n\r\na\r\nb\r\n")
    exif = Image.Exif()
    exif[0x0112] = orientation
    for name in "ab":
        Image.fromarray(stored).save(tree / f"JPEGImages/{name}.JPG", "PNG", exif=exif)
        Image.fromarray(IDS).save(tree / f"SegmentationClass/{name}.png")


def load(root: Path, split: str = "val") -> Any:
    return LOADERS["voc-segmentation"](root, split=split, size=[4, 6], normalize="none")


@pytest.mark.parametrize("split", ["val", "train"])
def test_equals_torchvision(split: str) -> None:
    root, size = real_data("voc2012"), [96, 120]
    data = LOADERS["voc-segmentation"](root, split=split, size=size, normalize="imagenet")
    reference = VOCSegmentation(root, image_set=split)
    names = [Path(path).stem for path in reference.images]
    assert [data.sample_id(index) for index in range(len(data))] == sorted(names)
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    nearest = transforms.Resize(size, transforms.InterpolationMode.NEAREST)
    for index in range(0, len(data), 7):
        photo, mask = reference[names.index(data.sample_id(index))]
        inputs, label = data[index]
        expected = normalize(transforms.ToTensor()(transforms.Resize(size)(photo)))
        assert torch.equal(inputs, expected[None])
        assert label.dtype == torch.int64
        assert np.array_equal(label, np.array(nearest(mask)))


@pytest.mark.parametrize("wrapper", ["", "VOC2012", "VOCtrainval_11-May-2012/VOCdevkit/VOC2012"])
def test_root_is_found(tmp_path: Path, wrapper: str) -> None:
    make_voc(tmp_path / wrapper)
    make_voc(tmp_path / "__MACOSX" / wrapper)
    data = load(tmp_path)
    assert [data.sample_id(index) for index in range(len(data))] == ["a", "b"]


@pytest.mark.parametrize(("stored", "orientation"), [(PHOTO, 3), (PHOTO, 6), (np.rot90(PHOTO), 6)])
def test_exif_never_parts_photo_and_mask(
    tmp_path: Path, stored: np.ndarray, orientation: int
) -> None:
    make_voc(tmp_path, stored, orientation)
    inputs, label = load(tmp_path)[0]
    assert torch.equal((inputs[0, 0] * 255).round().long(), label)


@pytest.mark.parametrize(("mask", "message"), [(PHOTO, "holds colours"), (IDS[:2], "is 6x2")])
def test_bad_mask_is_named(tmp_path: Path, mask: np.ndarray, message: str) -> None:
    make_voc(tmp_path)
    Image.fromarray(mask).save(tmp_path / "SegmentationClass/a.png")
    with pytest.raises(InputError, match=rf"^SegmentationClass/a\.png: the mask {message}"):
        load(tmp_path)[0]


def test_test_split_needs_no_masks(tmp_path: Path) -> None:
    make_voc(tmp_path)
    (tmp_path / "SegmentationClass").rename(tmp_path / "other")
    (tmp_path / "ImageSets/Segmentation/test.txt").write_text("a")
    assert load(tmp_path, "test")[0][1] is None


def test_wrong_layouts(tmp_path: Path) -> None:
    with pytest.raises(InputError, match="not in the layout"):
        load(tmp_path)
    make_voc(tmp_path / "VOC2007")
    with pytest.raises(RecipeMismatch, match="Choose one of: val"):
        load(tmp_path, "valid")
    (tmp_path / "VOC2007/SegmentationClass/a.png").unlink()
    with pytest.raises(InputError, match="line 3: SegmentationClass has no images for 'a'"):
        load(tmp_path)
    make_voc(tmp_path / "VOC2012")
    with pytest.raises(InputError, match=r"Both VOC2007/.* and VOC2012/"):
        load(tmp_path)
