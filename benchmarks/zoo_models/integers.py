"""Arithmetic on indices and counts. This file runs in the worker.

Each model returns an index or a mask, and then what `derive` makes of it.
"""

import torch
from seeded import Seeded
from torch import nn


class _Counting(Seeded):
    channels = 4

    def __init__(self):
        super().__init__()
        self.maps = nn.Conv2d(self.shape[1], self.channels, 3, padding=1)

    def forward(self, x):
        source = self.source(self.maps(x))
        return source, *self.derive(source)

    def source(self, maps):
        return maps.flatten(2).argmax(-1)


class WideMap(_Counting):
    """Its indices pass 2048, where float16 begins to skip whole numbers."""

    shape = (1, 2, 45, 94)

    def derive(self, place):
        return place // 94, place % 94


class Unravelled(_Counting):
    shape, channels = (1, 3, 9, 11), 7

    def source(self, maps):
        return maps.flatten(1).topk(6).indices

    def derive(self, flat):
        cell = flat % 99
        return torch.floor_divide(flat, 99), cell // 11, (cell % 11).to(torch.int32)


class Signed(_Counting):
    """Below zero, floor and trunc differ, and so do `%` and `fmod`."""

    shape = (1, 2, 13, 13)

    def derive(self, place):
        offset = place - 84
        divided = (torch.div(offset, 13, rounding_mode=it) for it in ("floor", "trunc"))
        return *divided, offset % 13, torch.fmod(offset, 13)


class Notes(Seeded):
    shape = (1, 20, 16)

    def __init__(self):
        super().__init__()
        self.keys = nn.Linear(16, 88)

    def forward(self, frames):
        key = self.keys(frames).argmax(-1)
        return key, *self.derive(key)

    def derive(self, key):
        return (key + 21) // 12 - 1, (key + 21) % 12


class Counts(_Counting):
    shape = (1, 3, 30, 30)

    def source(self, maps):
        return maps > 0

    def derive(self, mask):
        count = mask.sum((2, 3))
        return count, count * 100 // 900, count % 2
