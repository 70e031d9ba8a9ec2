"""One score for each tag of each token."""

from pathlib import Path

import transformers

from toolchain.worker.models import repository as hub
from toolchain.worker.models.padded_text import PaddedText


def build(repository: Path) -> PaddedText:
    model = hub.model(repository, transformers.AutoModelForTokenClassification)
    return PaddedText(repository, model)
