"""One vector for a picture."""

from pathlib import Path

import torch
import transformers

from toolchain.worker.tasks import repository as hub


class Embedder(torch.nn.Module):
    def __init__(self, repository: Path) -> None:
        super().__init__()
        self.hub = hub.model(repository, transformers.AutoModel, unused="pooler")
        self._has_a_pooler = not self.hub.lacks_unused
        # Of a model for pictures and text, such as CLIP.
        self.hub = getattr(self.hub, "vision_model", self.hub)

    def forward(self, pixel_values: torch.Tensor) -> object:
        outputs = self.hub(pixel_values=pixel_values)
        pooled = outputs.get("pooler_output") if self._has_a_pooler else None
        vector = outputs.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)
        return {"embedding": vector}


build = Embedder
