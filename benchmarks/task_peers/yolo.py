"""A small network in the shape of YOLOv8, and its training on drawn shapes.

    python yolo.py FOLDER

That writes the weights, and labelled pictures in YOLO's layout.
"""

import random
import sys
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from torch import nn
from torchvision.ops import box_convert, generalized_box_iou_loss
from torchvision.transforms.functional import to_tensor

SIDE, STRIDES, BINS, STEPS = 128, (8, 16, 32), 8, 900
NAMES = ("circle", "square", "triangle", "cross")


def conv(given, made, size=1, stride=1):
    layer = nn.Conv2d(given, made, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(made), nn.SiLU())


class Split(nn.Module):
    def __init__(self, given, made):
        super().__init__()
        half = made // 2
        self.first, self.last = conv(given, made), conv(3 * half, made)
        self.inner = nn.Sequential(conv(half, half, 3), conv(half, half, 3))

    def forward(self, x):
        kept, moved = self.first(x).chunk(2, 1)
        return self.last(torch.cat([kept, moved, moved + self.inner(moved)], 1))


class Pyramid(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.last = conv(width, width // 2), conv(2 * width, width)

    def forward(self, x):
        each = [self.first(x)]
        for _ in range(3):
            each.append(nn.functional.max_pool2d(each[-1], 5, 1, 2))
        return self.last(torch.cat(each, 1))


class Yolo(nn.Module):
    """Gives [1, 4 + classes, anchors]: boxes in pixels, and scores."""

    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList([
            nn.Sequential(conv(3, 8, 3, 2), conv(8, 16, 3, 2), conv(16, 32, 3, 2), Split(32, 32)),
            nn.Sequential(conv(32, 48, 3, 2), Split(48, 48)),
            nn.Sequential(conv(48, 64, 3, 2), Split(64, 64), Pyramid(64)),
        ])  # fmt: skip
        self.up = nn.ModuleList([Split(112, 48), Split(80, 32)])
        self.steps = nn.ModuleList([conv(32, 32, 3, 2), conv(48, 48, 3, 2)])
        self.down = nn.ModuleList([Split(80, 48), Split(112, 64)])
        self.boxes, self.classes = (
            nn.ModuleList(
                nn.Sequential(conv(it, 32, 3), nn.Conv2d(32, made, 1)) for it in (32, 48, 64)
            )
            for made in (4 * BINS, len(NAMES))
        )
        for head in self.classes:
            nn.init.constant_(head[-1].bias, -4)
        self.distance = nn.Conv2d(BINS, 1, 1, bias=False).requires_grad_(False)
        self.distance.weight[:] = torch.arange(float(BINS)).view(1, BINS, 1, 1)
        cells = [
            (x + 0.5, y + 0.5, it)
            for it in STRIDES
            for y in range(SIDE // it)
            for x in range(SIDE // it)
        ]
        self.register_buffer("centres", torch.tensor(cells).T[None, :2].contiguous(), False)
        self.register_buffer("strides", torch.tensor(cells).T[None, 2:].contiguous(), False)

    def forward(self, x):
        fine, middle, coarse = [x := stage(x) for stage in self.stages]
        middle = self.up[0](
            torch.cat([nn.functional.interpolate(coarse, scale_factor=2), middle], 1)
        )
        fine = self.up[1](torch.cat([nn.functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.down[0](torch.cat([self.steps[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.steps[1](middle), coarse], 1))
        levels = zip((fine, middle, coarse), self.boxes, self.classes, strict=True)
        rows = torch.cat(
            [torch.cat([box(it), kind(it)], 1).flatten(2) for it, box, kind in levels], 2
        )
        bins, scores = rows.split([4 * BINS, len(NAMES)], 1)
        reach = self.distance(bins.unflatten(1, (4, BINS)).transpose(1, 2).softmax(1))[:, 0]
        start, end = self.centres - reach[:, :2], self.centres + reach[:, 2:]
        boxes = torch.cat([(start + end) / 2, end - start], 1) * self.strides
        return torch.cat([boxes, scores.sigmoid()], 1)


def picture(seed):
    """With the class and the corners of each shape."""
    chance, found = random.Random(seed), []
    noise = Image.frombytes("RGB", (6, 6), chance.randbytes(108))
    pen = ImageDraw.Draw(image := noise.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    for _ in range(6):
        size, kind = chance.randint(14, 60), chance.randrange(len(NAMES))
        x, y = (chance.randint(0, SIDE - size) for _ in range(2))
        if any(
            x < r and left < x + size and y < b and top < y + size for _, left, top, r, b in found
        ):
            continue
        colour, right, bottom, bar = tuple(chance.randbytes(3)), x + size, y + size, size // 3
        if kind < 2:
            (pen.ellipse, pen.rectangle)[kind]((x, y, right, bottom), colour)
        elif kind == 2:
            pen.polygon([(x, bottom), (right, bottom), (x + size // 2, y)], colour)
        else:
            pen.rectangle((x + bar, y, right - bar, bottom), colour)
            pen.rectangle((x, y + bar, right, bottom - bar), colour)
        found.append((kind, x, y, right, bottom))
    return image, torch.tensor(found, dtype=torch.float32)


def loss_of(model, rows, shapes):
    """An anchor learns the shape in whose middle it lies, if its stride suits the size."""
    boxes, strides = shapes[:, 1:], model.strides[0].T
    size, middle = boxes[:, 2] - boxes[:, 0], (boxes[:, :2] + boxes[:, 2:]) / 2
    apart = ((model.centres[0].T * strides)[:, None] - middle).abs().amax(2)
    fits = (
        (apart <= (size / 4).maximum(strides / 2)) & (size >= 1.5 * strides) & (size <= 6 * strides)
    )
    anchors, which = fits.nonzero().T
    wanted = torch.zeros_like(rows[:, 4:]).index_put_(
        (anchors, shapes[which, 0].long()), torch.tensor(1.0)
    )
    got = box_convert(rows[anchors, :4], "cxcywh", "xyxy")
    scored = nn.functional.binary_cross_entropy(rows[:, 4:], wanted, reduction="sum")
    return scored + 3 * generalized_box_iou_loss(got, boxes[which], "sum")


def trained():
    torch.manual_seed(0)
    model = Yolo().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, STEPS, pct_start=0.1)
    for step in range(STEPS):
        images, shapes = zip(*(picture(f"{step} {it}") for it in range(12)), strict=True)
        rows = model(
            torch.stack([*map(to_tensor, images)]).contiguous(memory_format=torch.channels_last)
        )
        optimizer.zero_grad()
        sum(loss_of(model, one.T, own) for one, own in zip(rows, shapes, strict=True)).backward()
        optimizer.step()
        schedule.step()
    return model


if __name__ == "__main__":
    data = Path(sys.argv[1], "shapes")
    for part in ("images", "labels"):
        (data / part / "val").mkdir(parents=True, exist_ok=True)
    (data / "data.yaml").write_text(f"val: images/val\nnames: [{', '.join(NAMES)}]\n")
    for number in range(300):
        image, shapes = picture(number)
        image.save(data / f"images/val/{number}.png")
        boxes = (box_convert(shapes[:, 1:], "xyxy", "cxcywh") / SIDE).tolist()
        lines = (
            " ".join(map(str, [int(it[0]), *box])) for it, box in zip(shapes, boxes, strict=True)
        )
        (data / f"labels/val/{number}.txt").write_text("\n".join(lines))
    weights = {name: it.contiguous() for name, it in trained().state_dict().items()}
    save_file(weights, data.with_name("yolo.safetensors"))
