"""A model that hears a waveform, and scores each symbol for each frame of it."""

from pathlib import Path

import torch
import transformers
from torch.nn.utils import parametrize

from toolchain.worker.models import repository as hub
from toolchain.worker.tasks.base import unsupported


class Listener(torch.nn.Module):
    def __init__(self, repository: Path, **lengths: object) -> None:
        """The lengths bound only its export."""
        super().__init__()
        self.hub = hub.model(repository, transformers.AutoModelForCTC, unused="masked_spec_embed")
        if self.hub.main_input_name != "input_values":
            raise unsupported(self.hub.config.model_type, "it does not take a waveform")
        for layer in [*filter(parametrize.is_parametrized, self.hub.modules())]:
            parametrize.remove_parametrizations(layer, "weight")  # or each call would norm it

    def forward(self, input_values: torch.Tensor) -> object:
        return {"logits": self.hub(input_values).logits}


build = Listener
