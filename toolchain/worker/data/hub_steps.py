"""Spells out what a repository's image processor does, for an app that cannot run it."""

from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from toolchain.worker.data.transform import Transform

_FILTERS = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "bicubic"}
_PROBES = ((301, 422), (419, 280), (37, 52))
_MOST_ERROR = 3.5  # in steps of a byte. torch scales with coarser weights than Pillow.


def steps_of(processor: Any) -> dict[str, Any]:
    """Empty unless they give the processor's own pixels, since each class may do anything."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        for steps in _guesses(processor):
            if all(_error(processor, steps, it) <= _MOST_ERROR for it in _PROBES):
                return steps
    return {}


def _guesses(processor: Any) -> list[dict[str, Any]]:
    size = list(_processed(processor, Image.new("RGB", _PROBES[0])).shape[2:])
    resizes: list[Any] = [None]
    if shorter := processor.size.get("shortest_edge"):
        resizes += [shorter, int(shorter / (getattr(processor, "crop_pct", None) or 1))]
    else:
        resizes.append([processor.size["height"], processor.size["width"]])
    factor = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    normalizes = getattr(processor, "do_normalize", False)
    stats = (processor.image_mean, processor.image_std) if normalizes else (0, 1)
    mean, std = ([round(float(it) / factor, 9) for it in np.resize(each, 3)] for each in stats)
    common = {"size": size, "interpolation": _FILTERS[processor.resample], "divide_by": 255}
    common |= {"mean": mean, "std": std, "crop_rounding": "down"}
    return [common | {"resize": it} for it in resizes]


def _error(processor: Any, steps: dict[str, Any], shape: tuple[int, int]) -> float:
    # Mild values, since Pillow and torch cut a bicubic filter's overshoot at other moments.
    photo = Image.fromarray(np.random.default_rng(0).integers(64, 192, (*shape, 3), dtype="u1"))
    (height, width), resize = steps["size"], steps["resize"] or steps["size"]
    sides = [resize * it // min(shape) for it in shape] if isinstance(resize, int) else resize
    scaled = Transform(sides, "none", None, steps["interpolation"]).fitted(photo)
    left, top = int((scaled.width - width) / 2), int((scaled.height - height) / 2)
    ours = np.asarray(scaled.crop((left, top, left + width, top + height)))
    theirs = _processed(processor, photo)[0].permute(1, 2, 0).numpy() * steps["std"] + steps["mean"]
    return float(np.abs(255 * theirs - ours).max())


def _processed(processor: Any, photo: Image.Image) -> Any:
    return processor(photo, return_tensors="pt")["pixel_values"]
