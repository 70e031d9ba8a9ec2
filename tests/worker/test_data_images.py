"""Every form of image becomes the picture that a viewer shows."""

import errno
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from tests.worker.data_helpers import noise, real_data
from toolchain.worker.core.errors import InputError
from toolchain.worker.data import LOADERS

# From the EXIF standard: what a viewer does to the stored rows and columns.
SHOW = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: a.swapaxes(0, 1)[:, ::-1],
    7: lambda a: a.swapaxes(0, 1)[::-1, ::-1],
    8: lambda a: a.swapaxes(0, 1)[::-1],
}


def pixels(path: Path, size: tuple[int, ...]) -> np.ndarray:
    data = LOADERS["image-folder"](path.parent, size=size[:2], normalize="none", glob=path.name)
    return (data[0][0][0] * 255).round().permute(1, 2, 0).numpy()


def expected_pixels(path: Path, orientation: int) -> np.ndarray:
    """Works from the stored values, without Pillow's conversions."""
    with Image.open(path) as image:
        mode, key, palette = image.mode, image.info.get("transparency"), image.getpalette()
        raw = np.atleast_3d(np.array(image)).astype(float)
    raw *= 255 if mode == "1" else 1
    alpha = np.ones_like(raw[..., :1])
    if isinstance(key, bytes):
        alpha = np.array([*key, *[255] * 256])[raw.astype(int)] / 255
    elif key is not None:
        alpha = (raw != key).any(axis=2, keepdims=True)
    if mode == "P":
        raw = np.reshape(palette, (-1, 3))[raw[..., 0].astype(int)]
    elif mode == "RGBA":
        raw, alpha = raw[..., :3], raw[..., 3:] / 255
    elif mode == "CMYK":
        raw = (255 - raw[..., :3]) * (255 - raw[..., 3:]) / 255
    elif mode.startswith("I;16"):
        raw /= 257
    return SHOW[orientation](raw * alpha + 255.0 * (1 - alpha))


def test_every_file_of_image_forms() -> None:
    forms = real_data("image-forms")
    rows = [line.split("\t") for line in (forms / "INDEX.tsv").read_text().splitlines()[1:]]
    assert len(LOADERS["image-folder"](forms, size=[8, 8], normalize="none")) == len(rows) > 30
    for name, _, mode, _, orientation, _ in rows:
        if mode == "LAB":
            difference = pixels(forms / name, (128, 128)) - expected_pixels(forms / "hopper.tif", 1)
            assert np.abs(difference).mean() < 3
        else:
            expected = expected_pixels(forms / name, int(orientation or 1))
            assert np.abs(pixels(forms / name, expected.shape) - expected).max() <= 0.51, name


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
def test_eight_orientations_give_one_tensor(tmp_path: Path, suffix: str) -> None:
    picture = noise(6, 9)
    for orientation in SHOW:
        stored = SHOW[{6: 8, 8: 6}.get(orientation, orientation)](picture)
        exif = Image.Exif()
        exif[0x0112] = orientation
        path = tmp_path / f"{orientation}.{suffix}"
        Image.fromarray(stored).save(path, exif=exif, lossless=True)
        assert np.array_equal(pixels(path, picture.shape), picture), orientation


@pytest.mark.parametrize(
    ("mode", "values", "key"),
    [
        ("RGBA", [(9, 9, 9, 0), (0, 0, 0, 255)], None),
        ("LA", [(9, 0), (0, 255)], None),
        ("RGB", [(9, 9, 9), (0, 0, 0)], (9, 9, 9)),
        ("L", [9, 0], 9),
        ("P", [1, 0], 1),
        ("I;16", [9, 0], 9),
    ],
)
def test_transparent_is_white(tmp_path: Path, mode: str, values: list, key: object) -> None:
    image = Image.new(mode, (2, 1))
    image.putdata(values)
    if mode == "P":
        image.putpalette([0, 0, 0, 9, 9, 9])
    image.save(tmp_path / "a.png", **({} if key is None else {"transparency": key}))
    assert pixels(tmp_path / "a.png", (1, 2)).tolist() == [[[255] * 3, [0] * 3]]


@pytest.mark.parametrize(
    ("depth", "colour", "row", "key"),
    [
        (2, 0, b"\x40", b"\0\1"),
        (4, 0, b"\x30", b"\0\3"),
        (16, 2, b"\x12\0" * 3 + b"\0" * 6, b"\x12\0" * 3),
    ],
)
def test_transparent_colour_at_other_depths(
    tmp_path: Path, depth: int, colour: int, row: bytes, key: bytes
) -> None:
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", 2, 1, depth, colour),
        b"tRNS" + key,
        b"IDAT" + zlib.compress(b"\0" + row),
        b"IEND",
    ]
    body = b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    assert pixels(tmp_path / "a.png", (1, 2)).tolist() == [[[255] * 3, [0] * 3]]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", np.array([[0, 13107, 65535]], np.uint16)),
        ("a.pgm", np.array([[0, 13107, 65535]], np.uint16)),
        ("a.tif", np.array([[0, 13107, 65535]], ">u2")),
        ("a.tif", np.array([[0, 0.2, 1]], np.float32)),
    ],
)
def test_deep_values_are_scaled(tmp_path: Path, name: str, values: np.ndarray) -> None:
    Image.fromarray(values).save(tmp_path / name)
    assert pixels(tmp_path / name, (1, 3))[0, :, 1].tolist() == [0, 51, 255]


@pytest.mark.parametrize("value", [np.float32(200), np.float32("nan"), np.int32(70000)])
def test_values_without_a_known_white_are_refused(tmp_path: Path, value: np.generic) -> None:
    Image.fromarray(np.full((1, 1), value)).save(tmp_path / "a.tif")
    with pytest.raises(InputError, match=r"^a\.tif: .*which is white"):
        pixels(tmp_path / "a.tif", (1, 1))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "bmp", "gif"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_truncated_image_is_named(tmp_path: Path, suffix: str, share: float) -> None:
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(noise(64, 64)).save(path)
    os.truncate(path, int(path.stat().st_size * share))
    data = LOADERS["image-folder"](tmp_path, size=[8, 8], normalize="none")
    with pytest.raises(InputError, match=rf"^cut\.{suffix}: .*Replace") as caught:
        data[0]
    assert caught.value.__cause__ is not None


def test_os_errors_pass_through(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def exhausted(*_: object) -> None:
        raise OSError(errno.EMFILE, "Too many open files")

    (tmp_path / "a.png").touch()
    monkeypatch.setattr(Image, "open", exhausted)
    with pytest.raises(OSError, match="Too many open files"):
        pixels(tmp_path / "a.png", (1, 1))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("size", "resize"), [([224, 224], 256), ([31, 50], 53), ([45, 60], 40), ([31, 50], None)]
)
def test_pixels_equal_torchvision(size: list[int], resize: int | None, interpolation: str) -> None:
    root = real_data("imagenet")
    stats = {"mean": [0.1, 0.2, 0.3], "std": [0.5, 0.6, 0.7]}
    data = LOADERS["image-folder"](
        root, size=size, normalize=stats, resize=resize, interpolation=interpolation
    )
    reference = transforms.Compose(
        [
            transforms.Resize(resize or size, transforms.InterpolationMode(interpolation)),
            transforms.CenterCrop(size),
            transforms.ToTensor(),
            transforms.Normalize(**stats),
        ]
    )
    for index in range(0, len(data), 20):
        with Image.open(root / data.sample_id(index)) as image:
            assert torch.equal(data[index][0], reference(image.convert("RGB"))[None])
    assert data[0][0].is_contiguous()
