"""What the small models of the known faults share. This file runs in the worker."""

import importlib

import torch

_UNSEEN = 1_000_000  # a build draws no index from here on


def _kind(name):
    file, _, kind = name.partition(".")
    return getattr(importlib.import_module(file), kind)


def build(name):
    torch.manual_seed(0)
    return _kind(name)().eval()


class Samples:
    def __init__(self, root, name):
        self.kind = _kind(name)

    def __len__(self):
        return 400

    def __getitem__(self, index):
        torch.manual_seed(index)
        return self.kind.sample(), None

    def unseen(self):
        torch.manual_seed(_UNSEEN)
        return self.kind.unseen()


class Seeded(torch.nn.Module):
    shape = (1, 3, 24, 24)

    @classmethod
    def sample(cls):
        return torch.randn(cls.shape)

    @classmethod
    def unseen(cls):
        return [cls.sample() for _ in range(40)]


def scaled(layer, gain, bias=None):
    layer.weight.data *= gain
    if bias is not None:
        layer.bias.data.fill_(bias)
    return layer
