"""Decodes an image of any form to 8-bit RGB."""

import io

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.decoding import decoding
from toolchain.worker.data.listing import File
from toolchain.worker.data.readers import reader_of

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".hif"),
)
# Listed so that a folder of photos is refused instead of thinned out.
UNSUPPORTED_SUFFIXES = (".jxl",)

_ADVICE = "Replace the file with an intact image, or remove it."
_HEIF_STARTS = [b"ftyp" + it for it in b"heic heix heim heis hevc hevx mif1 msf1".split()]
_HEIF_OPTIONS = {
    "decode_threads": 1,
    "thumbnails": False,
    "depth_images": False,
    "aux_images": False,
}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(file: File) -> Image.Image:
    """The first frame in its own mode. It holds no descriptor."""
    content = io.BytesIO(file.path.read_bytes())
    if content.getvalue()[4:12] in _HEIF_STARTS:  # Many a HEIC file is named .jpg.
        reader_of(file, "pillow_heif", "pillow-heif").register_heif_opener(**_HEIF_OPTIONS)
    with decoding(file.id, _ADVICE):
        try:
            image = Image.open(content)
        except UnidentifiedImageError as error:
            raise InputError(f"{file.id}: is empty, damaged or not an image. {_ADVICE}") from error
        if image.format == "PNG" and "transparency" in image.info:
            _scale_transparent_colour(image)
        image.load()
    return image


def _scale_transparent_colour(image: Image.Image) -> None:
    """Pillow brings these depths to 8 bits, but leaves the transparent colour as it is stored."""
    stored, colour = image.tile[0][3], image.info["transparency"]
    if stored == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in colour)
    elif stored in ("L;2", "L;4"):
        image.info["transparency"] = colour * (85 if stored == "L;2" else 17)


def read_rgb(file: File, *, upright: bool = True) -> Image.Image:
    """The picture as a viewer shows it on a white page, or unturned if not `upright`."""
    image = decode(file)
    with decoding(file.id, _ADVICE):
        # ImageOps.exif_transpose also rewrites the other tags, and fails on odd ones.
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation)) if upright else None
        if image.mode == "F" or image.mode.startswith("I"):
            image = _eight_bit(image, file)
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def _eight_bit(image: Image.Image, file: File) -> Image.Image:
    """Scales deep grey values, which Pillow's own conversion clips at 255."""
    values = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        white = 2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    elif image.mode == "F" and values.min() >= 0 and values.max() <= 1:
        white = 1
    else:
        raise InputError(
            f"{file.id}: its signed, 32-bit or float values run from {values.min()} to "
            f"{values.max()}, and nothing says which is white. Save it with 8 or 16 unsigned "
            "bits or as floats from 0 to 1, or use the `tensors` loader."
        )
    grey = np.rint(values * (255 / white)).astype(np.uint8)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        grey = 255 - grey  # "White is zero", which Pillow applies only up to 8 bits.
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
