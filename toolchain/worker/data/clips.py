"""Reads the start of a WAV or FLAC file as one channel at a given rate."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.decoding import decoding
from toolchain.worker.data.listing import File
from toolchain.worker.data.resampling import resample

SUFFIXES = (".wav", ".flac")
UNSUPPORTED_SUFFIXES = (
    ".3gp", ".aac", ".aif", ".aifc", ".aiff", ".amr", ".au", ".caf", ".m4a", ".m4b", ".mka",
    ".mp3", ".mp4", ".oga", ".ogg", ".opus", ".sph", ".webm", ".wma",
)  # fmt: skip
_FORMATS = ("WAV", "WAVEX", "RF64", "FLAC")
_REPLACE = "Replace the file with a whole WAV or FLAC file, or remove it."
# libsndfile reads what is left of a WAV file, and mentions the loss only in its log.
_SHORT_DATA = re.compile(r"^data : (\d+) \(should be \d+\)", re.MULTILINE)
_SHORT_RF64 = "does not match value from 'ds64' chunk"
# Recorders that write to a pipe cannot know the size, and state one of these.
_UNKNOWN_SIZES = (0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF)
_FRAMES_AT_ONCE = 1 << 16


def read_mono(file: File, rate: int, samples: int) -> np.ndarray:
    """At most `samples` float32 values. The rest of the file is never decoded."""
    with _opened(file) as sound:
        own_rate = sound.samplerate
        # A second more, because the filter looks ahead.
        frames = min(sound.frames, (samples + rate) * own_rate // rate)
        blocks = [
            sound.read(min(_FRAMES_AT_ONCE, frames - at), always_2d=True).mean(axis=1)
            for at in range(0, frames, _FRAMES_AT_ONCE)
        ]
    mono = np.concatenate(blocks)
    if len(mono) < frames:
        raise InputError(f"{file.id}: the file is cut off. {_REPLACE}")
    if not np.isfinite(mono).all():
        raise InputError(f"{file.id}: the sound has values that are NaN or infinite. {_REPLACE}")
    return resample(mono, own_rate, rate)[:samples].astype(np.float32)


def is_longer(file: File, rate: int, samples: int) -> bool:
    with _opened(file) as sound:
        return sound.frames * rate > samples * sound.samplerate


@contextmanager
def _opened(file: File) -> Iterator[soundfile.SoundFile]:
    if not file.path.stat().st_size:
        raise InputError(f"{file.id}: the file is empty. {_REPLACE}")
    with decoding(file.id, _REPLACE), soundfile.SoundFile(os.fsencode(file.location)) as sound:
        if sound.format not in _FORMATS:
            raise InputError(
                f"{file.id}: despite its name, this is {sound.format} audio. Convert it to WAV or "
                "FLAC."
            )
        if _reports_a_loss(sound.extra_info):
            raise InputError(f"{file.id}: the file is cut off. {_REPLACE}")
        if not sound.frames:
            raise InputError(f"{file.id}: the file holds no sound. {_REPLACE}")
        yield sound


def _reports_a_loss(log: str) -> bool:
    short = _SHORT_DATA.search(log)
    return _SHORT_RF64 in log or (short is not None and int(short[1]) not in _UNKNOWN_SIZES)
