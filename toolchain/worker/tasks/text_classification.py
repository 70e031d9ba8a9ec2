"""One score for each class of a text."""

from pathlib import Path

import torch
import transformers

from toolchain.worker.data.tokenizing import padding_id
from toolchain.worker.tasks import repository as hub


class Classifier(torch.nn.Module):
    def __init__(self, repository: Path) -> None:
        super().__init__()
        self.hub = hub.model(repository, transformers.AutoModelForSequenceClassification)
        self.hub.config.use_cache = False
        # A decoder finds a text's last token by this id.
        config = self.hub.config
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = padding_id(hub.tokenizer(repository), config)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> object:
        return {"logits": self.hub(input_ids=input_ids, attention_mask=attention_mask).logits}


build = Classifier
