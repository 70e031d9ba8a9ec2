"""Ways to answer calls: a file in a runtime, or a graph in torch."""

from typing import Protocol

import torch

from toolchain.worker.core.calls import Call


class Runner(Protocol):
    def answer(self, call: Call) -> list[torch.Tensor]:
        """The method's outputs. They stay valid after later calls."""

    def reset(self) -> None:
        """Go back to the model's initial state."""
