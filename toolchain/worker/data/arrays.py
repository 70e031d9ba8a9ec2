"""Reads the named arrays of one `.npy`, `.npz` or `.safetensors` file. Nothing is unpickled."""

import io
import zipfile
from typing import IO

import numpy as np
import safetensors.torch
import torch

from toolchain.worker.data.decoding import decoding
from toolchain.worker.data.listing import File

SUFFIXES = (".npy", ".npz", ".safetensors")

_ADVICE = "Save it again with numeric arrays only (no Python objects), or remove it."


def read_arrays(file: File, keys: set[str] | None) -> tuple[list[str], dict[str, torch.Tensor]]:
    """All names in the file's order, and the arrays in `keys` (None: all). A `.npy`'s is ""."""
    content = file.path.read_bytes()
    with decoding(file.id, _ADVICE):
        if file.id.lower().endswith(".safetensors"):
            tensors = safetensors.torch.load(content)
            return sorted(tensors), tensors
        if file.id.lower().endswith(".npy"):
            return [""], {"": _read_npy(io.BytesIO(content))}
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            return list(members), {
                key: _read_npy(io.BytesIO(archive.read(member)))
                for key, member in members.items()
                if keys is None or key in keys
            }


def _read_npy(stream: IO[bytes]) -> torch.Tensor:
    array = np.lib.format.read_array(stream, allow_pickle=False)
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
