"""The warning about memory that grows, on convolutions that really are compiled for each shape."""

from types import SimpleNamespace

import pytest
import torch

from toolchain.worker.core.determinism import quick_kernels
from toolchain.worker.process.leaks import MemoryGuard
from toolchain.worker.process.system import trim_heap


@pytest.mark.parametrize(("shapes", "leaks"), [(64, False), (4, True), (1, True)])
def test_only_what_is_kept_counts(shapes, leaks):
    trim_heap()
    said, kept = [], []
    messenger = SimpleNamespace(warning=said.append, growth=lambda _: None)
    guard = MemoryGuard(SimpleNamespace(messenger=messenger))
    net = torch.nn.Sequential(*(torch.nn.Conv2d(16 + it, 17 + it, 3) for it in range(8)))
    with torch.no_grad(), quick_kernels(True):
        for sample in range(64):
            photo = torch.ones(2, 16, 24 + sample % shapes % 8, 24 + sample % shapes // 8)
            net(photo)
            kept += [torch.ones(2**19)] if leaks else []
            guard.after_sample(photo.shape)
    guard.report()
    assert bool(said) == leaks
