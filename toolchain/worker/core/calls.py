"""A file is a set of methods, and a sample is a list of calls of them."""

import hashlib
from typing import NamedTuple

import torch

from toolchain.protocol.signatures import FORWARD

Inputs = tuple[torch.Tensor, ...]
Outputs = dict[str, torch.Tensor]


class Call(NamedTuple):
    method: str
    inputs: Inputs


class Run(NamedTuple):
    calls: list[Call]  # from the model's initial state
    tag: str = ""  # sets its outputs apart from those of the sample's own run
    lead: int = 0  # how many calls only lead up to those that are judged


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
