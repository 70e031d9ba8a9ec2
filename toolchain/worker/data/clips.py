"""Reads the start of a sound file as one channel at a given rate."""

import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from mmap import ACCESS_READ, mmap

import numpy as np
import soundfile

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.decoding import decoding
from toolchain.worker.data.listing import File
from toolchain.worker.data.resampling import resample

SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus")
UNSUPPORTED_SUFFIXES = (
    ".3gp", ".aac", ".aif", ".aifc", ".aiff", ".amr", ".au", ".caf", ".m4a", ".m4b", ".mka",
    ".mp4", ".sph", ".webm", ".wma",
)  # fmt: skip
_FORMATS = ("WAV", "WAVEX", "RF64", "FLAC", "MP3", "OGG")
_REPLACE = "Replace the file with a whole WAV, FLAC, MP3, Ogg or Opus file, or remove it."
# libsndfile reads what is left of a file, and mentions the loss only in its log.
_SHORT_DATA = re.compile(r"^data : (\d+) \(should be \d+\)", re.MULTILINE)
_LOSSES = ("does not match value from 'ds64' chunk", "Junk after the last page")
# Recorders that write to a pipe cannot know the size. They state about the most that fits a signed
# or an unsigned number, rounded down to whole frames.
_UNKNOWN_SIZES = (range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 0x100000000))
_UNKNOWN_FRAMES = 2**63 - 1
_FRAMES_AT_ONCE = 1 << 16
_FIRST_PAGE, _LAST_PAGE = b"OggS\0\2", re.compile(rb"OggS\x00[\x04\x05]")
# An MP3's first frame may state the count of its frames and then its size, where decoding stops.
_STATED_SIZE = re.compile(rb"(?:Xing|Info)\x00{3}[\x03\x07\x0b\x0f].{4}(.{4})", re.DOTALL)
_ANOTHER_MP3 = re.compile(rb"(?:TAG.{125})?(?:ID3|\xff[\xe2-\xff])", re.DOTALL)
_A_FRAME = 2048  # bytes at most, by which encoders differ in that size


class _Stream(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Or soundfile seeks after each read, which fails at the end of an unknown length."""
        return False


def read_mono(file: File, rate: int, samples: int) -> np.ndarray:
    """At most `samples` float32 values. The rest of the file is never decoded."""
    with _opened(file) as sound:
        own_rate = sound.samplerate
        # A second more, because the filter looks ahead.
        blocks = _blocks(file, sound, (samples + rate) * own_rate // rate)
        mono = np.concatenate([it.mean(axis=1) for it in blocks])
    if not np.isfinite(mono).all():
        raise InputError(f"{file.id}: the sound has values that are NaN or infinite. {_REPLACE}")
    return resample(mono, own_rate, rate)[:samples].astype(np.float32)


def is_longer(file: File, rate: int, samples: int) -> bool:
    with _opened(file) as sound:
        most, frames = samples * sound.samplerate // rate, sound.frames
        if frames == _UNKNOWN_FRAMES:
            frames = sum(map(len, _blocks(file, sound, most + 1)))
        return bool(frames > most)


def _blocks(file: File, sound: _Stream, most: int) -> Iterator[np.ndarray]:
    wanted, done = min(sound.frames, most), 0
    while len(block := sound.read(min(_FRAMES_AT_ONCE, wanted - done), always_2d=True)):
        done += len(block)
        yield block
    if done < wanted and sound.frames != _UNKNOWN_FRAMES:
        raise InputError(f"{file.id}: the file is cut off. {_REPLACE}")
    if not done:
        raise InputError(f"{file.id}: the file holds no sound. {_REPLACE}")


@contextmanager
def _opened(file: File) -> Iterator[_Stream]:
    if not file.path.stat().st_size:
        raise InputError(f"{file.id}: the file is empty. {_REPLACE}")
    with decoding(file.id, _REPLACE), ExitStack() as held:
        sound = held.enter_context(_Stream(os.fsencode(file.location)))
        if sound.format not in _FORMATS:
            raise InputError(
                f"{file.id}: despite its name, this is {sound.format} audio. Convert it to WAV or "
                "FLAC."
            )
        if _reports_a_loss(sound.extra_info):
            raise InputError(f"{file.id}: the file is cut off. {_REPLACE}")
        if _is_joined(file, sound.format):
            raise InputError(
                f"{file.id}: this is several recordings joined byte by byte, of which only the "
                "first can be read. Convert it to WAV, or split it."
            )
        yield held.enter_context(_through_a_pipe(file)) if sound.format == "MP3" else sound


@contextmanager
def _through_a_pipe(file: File) -> Iterator[_Stream]:
    """Given a file that states no length, libsndfile guesses one from its size, and stops there."""
    reading, writing = os.pipe()

    def feed() -> None:
        with suppress(BrokenPipeError), open(writing, "wb") as pipe, file.path.open("rb") as source:  # noqa: PTH123
            source.seek(_length_of_the_tag(source.read(10)))
            shutil.copyfileobj(source, pipe)

    with ThreadPoolExecutor(1) as pool:
        fed = pool.submit(feed)
        with _Stream(reading) as sound:
            yield sound
    fed.result()


def _length_of_the_tag(start: bytes) -> int:
    """In a pipe, libsndfile cannot skip an ID3 tag that holds a cover."""
    size = sum(byte << 7 * at for at, byte in enumerate(reversed(start[6:])))
    return len(start) + size if start.startswith(b"ID3") else 0


def _is_joined(file: File, container: str) -> bool:
    with file.path.open("rb") as source, mmap(source.fileno(), 0, access=ACCESS_READ) as content:
        if container == "OGG":
            end = _LAST_PAGE.search(content)
            return end is not None and content.find(_FIRST_PAGE, end.end()) > 0
        start = _length_of_the_tag(content[:10])
        stated = container == "MP3" and _STATED_SIZE.search(content[start : start + 64])
        rest = start + int.from_bytes(stated[1]) if stated else len(content)
        return len(content) - rest > _A_FRAME and bool(_ANOTHER_MP3.match(content, rest))


def _reports_a_loss(log: str) -> bool:
    short = _SHORT_DATA.search(log)
    is_short = short is not None and not any(int(short[1]) in it for it in _UNKNOWN_SIZES)
    return is_short or any(it in log for it in _LOSSES)
