"""Models whose output peaks on one sample in `rarity`. This file runs in the worker."""

import torch
from seeded import Seeded
from torch import nn

EVENTS = 24  # among the unseen samples, before as many without one


class _Rare(Seeded):
    rarity, width, is_a_measure = 20, 3, False

    @classmethod
    def sample(cls, has_an_event=None):
        x = 0.3 * torch.randn(cls.shape)
        if torch.rand(()) < 1 / cls.rarity if has_an_event is None else has_an_event:
            starts = (int(torch.randint(size - cls.width, ())) for size in cls.shape[2:])
            x[(..., *(slice(it, it + cls.width) for it in starts))] += 2.8 + 0.4 * torch.rand(())
        return x

    @classmethod
    def unseen(cls):
        return [cls.sample(n < EVENTS) for n in range(2 * EVENTS)]


def _summing(layer, bias=0.0):
    """As training leaves a layer that answers to a bright patch."""
    layer.weight.data = (1 + 0.4 * torch.randn_like(layer.weight)) / layer.weight[0].numel()
    layer.bias.data.fill_(bias)
    return layer


class _Map(_Rare):
    def __init__(self):
        super().__init__()
        first, second = _summing(nn.Conv2d(self.shape[1], 6, 3)), _summing(nn.Conv2d(6, 1, 1))
        self.logits = nn.Sequential(first, nn.ReLU(), second)
        second.weight.data *= 4
        second.bias.data.fill_(-6)


class SmallLogits(_Map):
    shape, rarity = (1, 2, 10, 10), 10

    def forward(self, x):
        return self.logits(x)


class LargeSigmoid(_Map):
    """The peak is a few values in four thousand."""

    shape, rarity = (1, 1, 64, 64), 25

    def forward(self, x):
        return self.logits(x).sigmoid()


class Defect(_Map):
    """One score for the whole picture."""

    shape, rarity = (1, 3, 16, 16), 15

    def forward(self, x):
        return nn.functional.max_pool2d(self.logits(x), 14).flatten(1).sigmoid()


class WakeWord(_Rare):
    shape, rarity, width = (1, 8, 60), 30, 7

    def __init__(self):
        super().__init__()
        self.first, self.second = _summing(nn.Conv1d(8, 8, 3)), _summing(nn.Conv1d(8, 8, 3))
        self.head = _summing(nn.Linear(8, 1), -5)
        self.head.weight.data *= 3

    def forward(self, x):
        return self.head(self.second(self.first(x).relu()).relu().mT)


class Surge(_Rare):
    """The app shows how high the peak is."""

    shape, rarity, width, is_a_measure = (1, 4, 48), 20, 5, True

    def __init__(self):
        super().__init__()
        self.smooth, self.level = _summing(nn.Conv1d(4, 8, 5)), _summing(nn.Conv1d(8, 1, 1))

    def forward(self, x):
        return self.level(self.smooth(x).relu()) * 25
