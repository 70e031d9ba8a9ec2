"""Calling a text model on padded tokens, so that it answers as it does without the padding."""

import inspect
from pathlib import Path
from typing import Any

import torch

from toolchain.worker.models import repository as hub
from toolchain.worker.models.tokenizing import POSITIONS_AFTER_PADDING


class PaddedText(torch.nn.Module):
    def __init__(self, repository: Path, model: Any) -> None:
        super().__init__()
        self.hub, model.config.use_cache = model, False
        # With a loader of the user's own, the repository needs no tokenizer.
        has_one = hub.has_a_tokenizer(repository)
        self.pads_left = has_one and hub.tokenizer(repository).padding_side == "left"
        takes = inspect.signature(model.forward).parameters
        self._takes_types = "token_type_ids" in takes
        self._needs_positions = (
            self.pads_left
            and "position_ids" in takes
            and model.config.model_type not in POSITIONS_AFTER_PADDING
        )

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        token_type_ids: torch.Tensor | None = None,
    ) -> object:
        given = {"input_ids": input_ids, "attention_mask": attention_mask}
        if token_type_ids is not None and self._takes_types:
            given["token_type_ids"] = token_type_ids
        if self._needs_positions:
            given["position_ids"] = (attention_mask.cumsum(1) - 1) * attention_mask
        return self.answer(given)

    def answer(self, given: dict[str, torch.Tensor]) -> object:
        return {"logits": self.hub(**given).logits}
