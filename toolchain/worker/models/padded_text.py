"""Calling a text model on padded tokens, so that it answers as it does without the padding."""

import inspect
from pathlib import Path
from typing import Any

import torch

from toolchain.worker.models import repository as hub
from toolchain.worker.models.tokenizing import POSITIONS_AFTER_PADDING


class PaddedText:
    def __init__(self, repository: Path, model: Any) -> None:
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

    def arguments(
        self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor | None
    ) -> dict[str, torch.Tensor]:
        given = {"input_ids": ids, "attention_mask": mask}
        if types is not None and self._takes_types:
            given["token_type_ids"] = types
        if self._needs_positions:
            given["position_ids"] = (mask.cumsum(1) - 1) * mask
        return given
