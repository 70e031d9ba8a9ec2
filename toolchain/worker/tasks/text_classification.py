"""One score for each class of a text, or of a pair of texts."""

from pathlib import Path

import torch
import transformers

from toolchain.worker.models import repository as hub
from toolchain.worker.models.padded_text import PaddedText
from toolchain.worker.models.tokenizing import padding_id


class Classifier(torch.nn.Module):
    def __init__(self, repository: Path) -> None:
        super().__init__()
        self.hub = hub.model(repository, transformers.AutoModelForSequenceClassification)
        self.hub.config.use_cache = False
        # A decoder finds a text's last token by this id.
        config = self.hub.config
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = padding_id(hub.tokenizer(repository), config)
        self._text = PaddedText(repository, self.hub)

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        token_type_ids: torch.Tensor | None = None,
    ) -> object:
        given = self._text.arguments(input_ids, attention_mask, token_type_ids)
        return {"logits": self.hub(**given).logits}


build = Classifier
