"""A recorded conversation in clips, each with whether someone speaks in each of its chunks."""

import wave
from pathlib import Path

import torch

RATE, CHUNK = 16_000, 512


def clips(root: Path, chunks: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
    folder = root / "pyannote/audio/sample"
    with wave.open(str(folder / "sample.wav")) as file:
        frames = bytearray(file.readframes(file.getnframes()))
    audio = torch.frombuffer(frames, dtype=torch.int16) / 2**15
    middles = (torch.arange(len(audio) // CHUNK) + 0.5) * CHUNK / RATE
    is_speech = torch.zeros(len(middles), dtype=torch.bool)
    for turn in (folder / "sample.rttm").read_text().splitlines():
        start, seconds = map(float, turn.split()[3:5])
        is_speech |= (start <= middles) & (middles < start + seconds)
    return [
        (audio[None, first * CHUNK : (first + chunks) * CHUNK], is_speech[first : first + chunks])
        for first in range(0, len(middles) - chunks + 1, chunks)
    ]


def percent_right(outputs: tuple[torch.Tensor], is_speech: torch.Tensor) -> float:
    return 100 * float(((outputs[0] > 0.5) == is_speech).float().mean())
