"""One score for each class of a text, or of a pair of texts."""

from pathlib import Path

import transformers

from toolchain.worker.models import repository as hub
from toolchain.worker.models.padded_text import PaddedText
from toolchain.worker.models.tokenizing import padding_id


def build(repository: Path) -> PaddedText:
    model = hub.model(repository, transformers.AutoModelForSequenceClassification)
    # A decoder finds a text's last token by this id.
    if getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = padding_id(hub.tokenizer(repository), model.config)
    return PaddedText(repository, model)
