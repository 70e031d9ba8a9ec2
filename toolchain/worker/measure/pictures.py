"""Pictures of samples, with the boxes that were found in them."""

import base64
import io
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from toolchain.worker.core.calls import Inputs
from toolchain.worker.models.boxes import SURE, Detections

_SIDE, _SIDE_WITH_BOXES = 128, 320
BLUE, ORANGE = "#1f6fff", "#ff9d00"
_PENS = ((BLUE, 5), (ORANGE, 2))  # the thin one shows on top of the thick one


def draw_boxes(
    image: Image.Image, boxes: list[list[float]], colour: str, width: int, names: Sequence[str] = ()
) -> None:
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(max(11, 6 * width))
    for left, top, right, bottom in boxes:
        reach = width / 2
        corners = left - reach, top - reach, max(left, right) + reach, max(top, bottom) + reach
        pen.rectangle(corners, outline=colour, width=width)
    for (left, top, *_), name in zip(boxes, names, strict=False):
        place = max(0, left) + width, max(0, top)
        pen.rectangle(pen.textbbox(place, f" {name} ", font), colour)
        pen.text(place, f" {name} ", "black", font)


def thumbnail(inputs: Inputs, found: Sequence[Detections] = ()) -> str | None:
    """A base64 JPEG of the first input that is shaped like an image, stretched to full contrast."""
    for tensor in inputs:
        if tensor.dim() == 4 and tensor.shape[3] == 3:
            tensor = tensor.permute(0, 3, 1, 2)
        if tensor.dim() == 4 and tensor.shape[1] in (1, 3) and min(tensor.shape[2:]) >= 8:
            pixels = tensor[0].float().nan_to_num(0, 0, 0).expand(3, -1, -1)
            pixels = (pixels - pixels.min()) / (pixels.max() - pixels.min()).clamp(min=1e-12)
            image = Image.fromarray((pixels * 255).byte().permute(1, 2, 0).contiguous().numpy())
            if found:
                scale = _SIDE_WITH_BOXES / max(image.size)
                image = image.resize([max(1, round(it * scale)) for it in image.size])
                for each, pen in zip(found, _PENS, strict=False):
                    boxes = (each.at_least(SURE).boxes * scale).clamp(-9, _SIDE_WITH_BOXES + 9)
                    draw_boxes(image, boxes.tolist(), *pen)
            else:
                image.thumbnail((_SIDE, _SIDE))
            encoded = io.BytesIO()
            image.save(encoded, "JPEG", quality=80)
            return base64.b64encode(encoded.getvalue()).decode()
    return None
