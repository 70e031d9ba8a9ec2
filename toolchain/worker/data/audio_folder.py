"""The `audio-folder` loader."""

from pathlib import Path

import torch
import transformers

from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.clips import SUFFIXES, UNSUPPORTED_SUFFIXES, is_longer, read_mono
from toolchain.worker.data.listing import find_samples
from toolchain.worker.data.transcripts import Transcripts
from toolchain.worker.models.repository import preprocessor, preprocessor_file


class AudioFolder:
    """Clips under a folder, as the repository's feature extractor encodes them."""

    def __init__(
        self,
        root: Path,
        *,
        repository: Path,
        task: str,  # each loader of a Hub model gets it
        glob: str | None = None,
        labels: str | Path | None = None,
    ) -> None:
        self._extractor = preprocessor(repository, transformers.AutoFeatureExtractor)
        if not hasattr(self._extractor, "n_samples"):
            raise RecipeMismatch(
                f"the repository's {type(self._extractor).__name__} has no window of a fixed "
                "length, which `audio-folder` needs. Choose a Whisper model, or write a loader."
            )
        self._rate, self._window = self._extractor.sampling_rate, self._extractor.n_samples
        self.app_preprocessing = {
            "kind": "audio",
            "sampling_rate": self._rate,
            "window": self._window,
            "processor": preprocessor_file(repository),
        }
        self._files = find_samples(root, glob, SUFFIXES + UNSUPPORTED_SUFFIXES, "audio file")
        for file in self._files:
            if file.id.lower().endswith(UNSUPPORTED_SUFFIXES):
                raise InputError(
                    f"{file.id}: this audio format is not supported. Convert such files to WAV or "
                    "FLAC, or leave them out with data.args.glob."
                )
        self._transcripts = Transcripts(root, labels, self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> tuple[tuple[torch.Tensor], str | None]:
        file = self._files[index]
        sound = read_mono(file, self._rate, self._window)
        encoded = self._extractor(sound, sampling_rate=self._rate, return_tensors="pt")
        # The transcript of a truncated clip has words that the model never hears.
        transcript = None if self.is_truncated(index) else self._transcripts.of(file)
        return (encoded["input_features"].to(torch.float32),), transcript

    def sample_id(self, index: int) -> str:
        return self._files[index].id

    def is_truncated(self, index: int) -> bool:
        return is_longer(self._files[index], self._rate, self._window)
