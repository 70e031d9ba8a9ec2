"""Silero VAD for 16 kHz audio: it hears 32 ms at a time, and says whether someone speaks."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

CHUNK, OVERLAP, BINS, WIDTH = 512, 64, 129, 128


def magnitude(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Without squaring either: in 16 bits, the square of a quiet sound is zero."""
    large, small = torch.maximum(one, other), torch.minimum(one, other)
    return large * (1 + (small / large.clamp(min=1e-4)).square()).sqrt()


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stft_conv = nn.Conv1d(1, 2 * BINS, 256, stride=128, bias=False)
        self.conv1 = nn.Conv1d(BINS, 128, 3, padding=1)
        self.conv2 = nn.Conv1d(128, 64, 3, stride=2, padding=1)
        self.conv3 = nn.Conv1d(64, 64, 3, stride=2, padding=1)
        self.conv4 = nn.Conv1d(64, WIDTH, 3, padding=1)
        self.lstm_cell = nn.LSTMCell(WIDTH, WIDTH)
        self.final_conv = nn.Conv1d(WIDTH, 1, 1)
        self.register_buffer("tail", torch.zeros(1, OVERLAP), persistent=False)
        self.register_buffer("hidden", torch.zeros(1, WIDTH), persistent=False)
        self.register_buffer("cell", torch.zeros(1, WIDTH), persistent=False)

    def listen(self, chunk: torch.Tensor) -> torch.Tensor:
        audio = torch.cat([self.tail, chunk], 1)[:, None]
        spectrum = self.stft_conv(functional.pad(audio, (0, OVERLAP), mode="reflect"))
        features = magnitude(spectrum[:, :BINS].abs(), spectrum[:, BINS:].abs())
        for layer in (self.conv1, self.conv2, self.conv3, self.conv4):
            features = layer(features).relu()
        hidden, cell = self.lstm_cell(features[..., 0], (self.hidden, self.cell))
        self.tail.copy_(chunk[:, -OVERLAP:])
        self.hidden.copy_(hidden)
        self.cell.copy_(cell)
        return self.final_conv(hidden.relu()[..., None]).sigmoid().flatten()

    def reset(self) -> None:
        for buffer in self.buffers():
            buffer.zero_()


def build(package: Path) -> Detector:
    model = Detector()
    model.load_state_dict(load_file(package / "silero_vad/data/silero_vad_16k.safetensors"))
    return model


def drive(model: Any, audio: torch.Tensor) -> torch.Tensor:
    """One probability for each chunk. The app resets the model when a recording ends."""
    probabilities = [model.listen(chunk) for chunk in audio.split(CHUNK, 1)]
    model.reset()
    return torch.cat(probabilities)
