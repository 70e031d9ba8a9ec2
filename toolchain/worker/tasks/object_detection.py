"""For each query of a picture, the scores of the classes and a box."""

from pathlib import Path

import torch
import transformers

from toolchain.worker.models import repository as hub


class Detector(torch.nn.Module):
    def __init__(self, repository: Path) -> None:
        super().__init__()
        self.hub = hub.model(repository, transformers.AutoModelForObjectDetection)

    def forward(self, pixel_values: torch.Tensor) -> object:
        outputs = self.hub(pixel_values=pixel_values)
        return {"logits": outputs.logits, "pred_boxes": outputs.pred_boxes}


build = Detector
