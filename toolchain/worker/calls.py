"""A file is a set of methods, and a sample is a list of calls of them."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file

FORWARD = "forward"

Inputs = tuple[torch.Tensor, ...]


class Call(NamedTuple):
    method: str
    inputs: Inputs


def qualified(method: str, name: str) -> str:
    """The name of a method's output or node in the record. Those of `forward` stand alone."""
    return name if method == FORWARD else f"{method}/{name}"


def signature(inputs: Inputs) -> str:
    return ", ".join(f"{str(it.dtype).removeprefix('torch.')}{list(it.shape)}" for it in inputs)


def calls_digest(calls: Sequence[Call]) -> str:
    digest = hashlib.sha256()
    for method, inputs in calls:
        digest.update(qualified(method, signature(inputs)).encode())
        for tensor in inputs:
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


def save_groups(groups: Mapping[str, Sequence[torch.Tensor]], file: Path) -> None:
    """Such as each method's example, or each call's outputs."""
    flat = {
        f"{name}/{position}": tensor.clone(memory_format=torch.contiguous_format)
        for name, tensors in groups.items()
        for position, tensor in enumerate(tensors)
    }
    save_file(flat, file)


def load_groups(file: Path) -> dict[str, Inputs]:
    flat = load_file(file)
    names = [key.rpartition("/")[0] for key in sorted(flat)]
    return {
        name: tuple(flat[f"{name}/{position}"].clone() for position in range(names.count(name)))
        for name in names
    }
