"""One vector for a picture."""

from pathlib import Path

import torch
import transformers

from toolchain.worker.models import repository as hub


class Embedder(torch.nn.Module):
    def __init__(self, repository: Path) -> None:
        super().__init__()
        kind = hub.class_with_projection(repository) or transformers.AutoModel
        self.hub = hub.model(repository, kind, unused="pooler")
        self._has_a_pooler = not self.hub.lacks_unused
        self._is_joint = hub.embeds_pictures_and_text(self.hub)
        if self._is_joint:
            self.hub.text_model = None
        elif kind is transformers.AutoModel:
            self.hub = getattr(self.hub, "vision_model", self.hub)

    def forward(self, pixel_values: torch.Tensor) -> object:
        if self._is_joint:
            return {"embedding": hub.features(self.hub.get_image_features(pixel_values))}
        outputs = self.hub(pixel_values=pixel_values)
        if "image_embeds" in outputs:
            return {"embedding": outputs.image_embeds}
        if self._has_a_pooler and "pooler_output" in outputs:
            return {"embedding": outputs.pooler_output.flatten(1)}
        states = outputs.last_hidden_state  # tokens, or a map of features
        return {"embedding": states[:, 0] if states.dim() == 3 else states.mean((2, 3))}


build = Embedder
