"""Seeds, and the settings that keep torch's arithmetic the same on every host."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy
import torch

from toolchain.worker.core.products import replace_torchs_products

# The first gradient starts a thread for each GPU, and tracing makes up eight. In a fork those
# threads can abort, so the first one is taken here, before anything is traced.
torch.ones((), requires_grad=True).backward()


def seed_everything(seed: int, purpose: str) -> None:
    """Each purpose has its own stream, so what one draws never shifts another."""
    value = int.from_bytes(hashlib.sha256(f"{seed}:{purpose}".encode()).digest()[:4])
    random.seed(value)
    numpy.random.seed(value)
    torch.default_generator.manual_seed(value)


def pin_torch() -> None:
    torch.set_num_threads(1)
    # Left on, torch picks a library by CPU and shape. `kernels` calls oneDNN by name instead.
    torch.backends.mkldnn.enabled = False
    torch.backends.nnpack.set_flags(False)
    replace_torchs_products()


@contextmanager
def quick_kernels(are_wanted: bool) -> Iterator[None]:
    """For answers that no file's bytes follow from. Convolutions are slow without."""
    before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, are_wanted
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = before
