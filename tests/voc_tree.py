"""A VOC tree of any size, made without an imaging library."""

import random
import struct
import zlib


def png(rows, color_type=2, exif=None):
    """`rows` are bytes of RGB pixels, or with color type 0, of grey ones."""

    def chunk(kind, body):
        checked = kind + body
        return struct.pack(">I", len(body)) + checked + struct.pack(">I", zlib.crc32(checked))

    width = len(rows[0]) // (3 if color_type == 2 else 1)
    header = struct.pack(">IIBBBBB", width, len(rows), 8, color_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    chunks = [(b"IHDR", header), (b"eXIf", exif), (b"IDAT", pixels), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*it) for it in chunks if it[1] is not None)


def noise_png(seed, side=16):
    generator = random.Random(seed)
    return png([generator.randbytes(3 * side) for _ in range(side)])


def write_voc(root, count):
    voc = root / "VOCdevkit/VOC2012"
    for folder in ("JPEGImages", "SegmentationClass", "ImageSets/Segmentation"):
        (voc / folder).mkdir(parents=True)
    ids = [f"2012_{number:06}" for number in range(count)]
    (voc / "ImageSets/Segmentation/val.txt").write_text("\n".join(ids) + "\n")
    for name in ids:
        (voc / f"JPEGImages/{name}.jpg").write_bytes(noise_png(name))  # read by content
        (voc / f"SegmentationClass/{name}.png").write_bytes(png([bytes(16)] * 16, color_type=0))
    return ids
