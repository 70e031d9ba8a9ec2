"""A small picture of a sample, for the report."""

import base64
import io

from PIL import Image

from toolchain.worker.core.calls import Inputs

_SIDE = 128


def thumbnail(inputs: Inputs) -> str | None:
    """A base64 JPEG of the first input that is shaped like an image, stretched to full contrast."""
    for tensor in inputs:
        if tensor.dim() == 4 and tensor.shape[3] == 3:
            tensor = tensor.permute(0, 3, 1, 2)
        if tensor.dim() == 4 and tensor.shape[1] in (1, 3) and min(tensor.shape[2:]) >= 8:
            pixels = tensor[0].float().nan_to_num(0, 0, 0).expand(3, -1, -1)
            pixels = (pixels - pixels.min()) / (pixels.max() - pixels.min()).clamp(min=1e-12)
            image = Image.fromarray((pixels * 255).byte().permute(1, 2, 0).contiguous().numpy())
            image.thumbnail((_SIDE, _SIDE))
            encoded = io.BytesIO()
            image.save(encoded, "JPEG", quality=80)
            return base64.b64encode(encoded.getvalue()).decode()
    return None
