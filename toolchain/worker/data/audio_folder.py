"""The `audio-folder` loader."""

from pathlib import Path

import torch

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.clip_encoder import ClipEncoder
from toolchain.worker.data.clips import SUFFIXES, UNSUPPORTED_SUFFIXES
from toolchain.worker.data.listing import find_samples
from toolchain.worker.data.transcripts import Transcripts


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
        lengths: list[int] | None = None,
    ) -> None:
        self._encoder = ClipEncoder(repository, lengths)
        self.app_preprocessing = self._encoder.described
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
        # The transcript of a truncated clip has words that the model never hears.
        transcript = None if self.is_truncated(index) else self._transcripts.of(file)
        return (self._encoder(file),), transcript

    def sample_id(self, index: int) -> str:
        return self._files[index].id

    def is_truncated(self, index: int) -> bool:
        return self._encoder.truncates(self._files[index])
