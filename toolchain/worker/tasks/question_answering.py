"""For each token, the scores that the answer starts and ends there."""

from pathlib import Path

import torch
import transformers

from toolchain.worker.models import repository as hub
from toolchain.worker.models.padded_text import PaddedText


class Reader(PaddedText):
    def __init__(self, repository: Path) -> None:
        model = hub.model(repository, transformers.AutoModelForQuestionAnswering)
        super().__init__(repository, model)

    def answer(self, given: dict[str, torch.Tensor]) -> object:
        outputs = self.hub(**given)
        return {"start_logits": outputs.start_logits, "end_logits": outputs.end_logits}


build = Reader
