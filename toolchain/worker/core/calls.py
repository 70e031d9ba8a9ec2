"""A file is a set of methods, and a sample is a list of calls of them."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from toolchain.protocol.signatures import FORWARD
from toolchain.worker.core.trees import load_tree, save_tree

ANOTHER = "(another sample)"  # among the examples

Inputs = tuple[torch.Tensor, ...]
Outputs = dict[str, torch.Tensor]


class Call(NamedTuple):
    method: str
    inputs: Inputs


def qualified(method: str, name: str) -> str:
    """The name of a method's output or node in the record. Those of `forward` stand alone."""
    return name if method == FORWARD else f"{method}/{name}"


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """A copy in plain order: a .pte reads a channels-last tensor as if it were not."""
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def dtype_of(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def signature(inputs: Inputs) -> str:
    return ", ".join(f"{dtype_of(it)}{list(it.shape)}" for it in inputs)


def inputs_digest(inputs: Inputs) -> str:
    digest = hashlib.sha256(signature(inputs).encode())
    for tensor in inputs:
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


def save_groups(groups: Mapping[str, Sequence[torch.Tensor]], file: Path) -> None:
    """Each method's example."""
    save_tree(dict(groups), file)


def load_groups(file: Path) -> dict[str, Inputs]:
    """Export takes one tensor that is passed twice for one input, so each is a copy."""
    return {name: tuple(map(plain, tensors)) for name, tensors in load_tree(file).items()}
