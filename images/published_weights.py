"""List the normalization of each checkpoint that torchvision publishes for single pictures.

Run it as `python -m tests.in_environment images/published_weights.py`.
"""

import json
import re
from pathlib import Path

from torchvision import models

FILE = Path(__file__).with_name("torchvision-weights.json")
# Their input depends on the argument `transform_input`, which the weights do not tell.
_UNCLEAR = ("googlenet", "inception_v3")


def published() -> list[dict[str, object]]:
    """A file's name ends in the start of its sha256, which torchvision checks as it loads it."""
    starts: dict[tuple[tuple[float, ...], ...], list[str]] = {}
    for name in models.list_models(exclude=["quantized_*", *_UNCLEAR]):
        for weights in models.get_model_weights(name):
            steps = weights.transforms()
            if type(steps).__name__ == "ObjectDetection":  # these normalize by themselves
                values = (0.0,) * 3, (1.0,) * 3
            elif type(steps).__name__ in ("ImageClassification", "SemanticSegmentation"):
                values = tuple(steps.mean), tuple(steps.std)
            else:
                continue
            starts.setdefault(values, []).extend(re.findall(r"-([0-9a-f]{8,})\.pth$", weights.url))
    return [
        {"mean": list(mean), "std": list(std), "sha256_starts": sorted(listed)}
        for (mean, std), listed in starts.items()
    ]


if __name__ == "__main__":
    FILE.write_text(json.dumps(published(), indent=1) + "\n", "utf-8")
