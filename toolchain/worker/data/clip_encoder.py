"""Turns a clip into a model's input, with a repository's feature extractor."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from toolchain.worker.data.clips import is_longer, read_mono
from toolchain.worker.data.listing import File
from toolchain.worker.models.repository import preprocessor, preprocessor_file

_LONGEST_SECONDS = 120


class ClipEncoder:
    def __init__(self, repository: Path, lengths: list[int] | None) -> None:
        """`lengths` are the bounds of a waveform. Whisper's extractor has a window of its own."""
        self._extractor = preprocessor(repository, transformers.AutoFeatureExtractor)
        self._rate = self._extractor.sampling_rate
        window: int = getattr(self._extractor, "n_samples", _LONGEST_SECONDS * self._rate)
        self._least, self._most = lengths or (0, window)
        self.described: dict[str, Any] = {
            "kind": "audio",
            "sampling_rate": self._rate,
            "window": self._most,
            "processor": preprocessor_file(repository),
        } | ({"pad_with_silence_to": self._least} if self._least else {})

    def __call__(self, file: File) -> torch.Tensor:
        sound = read_mono(file, self._rate, self._most)
        sound = np.pad(sound, (0, max(0, self._least - len(sound))))
        encoded = self._extractor(sound, sampling_rate=self._rate, return_tensors="pt")
        return encoded[self._extractor.model_input_names[0]].to(torch.float32)

    def truncates(self, file: File) -> bool:
        return is_longer(file, self._rate, self._most)
