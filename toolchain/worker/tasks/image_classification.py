"""One score for each class of a picture."""

from pathlib import Path
from typing import Any

import torch
import transformers

from toolchain.worker.models import repository as hub


class Classifier(torch.nn.Module):
    def __init__(
        self, repository: Path, kind: Any = transformers.AutoModelForImageClassification
    ) -> None:
        super().__init__()
        self.hub = hub.model(repository, kind)

    def forward(self, pixel_values: torch.Tensor) -> object:
        return {"logits": self.hub(pixel_values=pixel_values).logits}


build = Classifier
