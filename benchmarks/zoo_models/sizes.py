"""Models whose code asks about a dynamic size. This file runs in the worker."""

import itertools

import torch
from seeded import Seeded
from torch import nn
from torch.nn import functional


class _Sequence(Seeded):
    lengths = range(4, 41)

    def __init__(self):
        super().__init__()
        self.layer, self.head = nn.Linear(12, 24), nn.Linear(24, 16, bias=False)

    @classmethod
    def sample(cls):
        """As in real data, most sizes do not occur."""
        return torch.randn(1, (13, 17, 19, 23)[int(torch.randint(4, ()))], 12)

    @classmethod
    def unseen(cls):
        return [torch.randn(1, length, 12) for length in cls.lengths]


class ClosesAGroup(_Sequence):
    def forward(self, x):
        x = self.layer(x).relu()
        return self.head(x.flip(1) if x.shape[1] % 7 == 0 else x)


class TrainedLength(_Sequence):
    """It has positions only for the length that it was trained on."""

    def __init__(self):
        super().__init__()
        self.places = nn.Parameter(torch.randn(1, 28, 24))

    def forward(self, x):
        x = self.layer(x)
        return self.head((x + self.places if x.shape[1] == 28 else x).relu())


class HalvesLongOnes(_Sequence):
    def forward(self, x):
        return self.head(self.layer(x[:, ::2] if x.shape[1] > 25 else x).relu())


class PadsAndCuts(_Sequence):
    """Its branch changes no answer, so one graph is right at every length."""

    def forward(self, x):
        length = x.shape[1]
        if length % 7:
            x = functional.pad(x, (0, 0, 0, 7))
        return self.head(self.layer(x).relu()).narrow(1, 0, length)


class SquareOrNot(Seeded):
    def __init__(self):
        super().__init__()
        self.layer = nn.Conv2d(3, 8, 3, padding=1)

    @classmethod
    def sample(cls):
        return torch.randn(1, 3, *((6, 9), (7, 11), (8, 10))[int(torch.randint(3, ()))])

    @classmethod
    def unseen(cls):
        return [torch.randn(1, 3, *it) for it in itertools.product(range(4, 13), range(5, 15))]

    def forward(self, x):
        x = self.layer(x).relu()
        return x + x.mT if x.shape[2] == x.shape[3] else x
