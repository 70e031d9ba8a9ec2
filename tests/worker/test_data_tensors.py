"""Tensor files reach the model as saved, in the right order."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data import LOADERS

load = LOADERS["tensors"]
X = np.arange(6, dtype=np.float32).reshape(1, 2, 3)


def test_one_array_in_any_format(tmp_path: Path) -> None:
    np.save(tmp_path / "a.npy", np.asfortranarray(X.astype(">f4")))
    np.savez_compressed(tmp_path / "b.npz", X)
    save_file({"x": torch.tensor(X)}, tmp_path / "c.SAFETENSORS")
    samples = list(load(tmp_path))
    assert len(samples) == 3
    for inputs, label in samples:
        assert torch.equal(inputs, torch.tensor(X))
        assert (inputs.dtype, inputs.is_contiguous(), label) == (torch.float32, True, None)


def test_npz_order_is_the_first_files(tmp_path: Path) -> None:
    np.savez(tmp_path / "a.npz", z=X, label=1, a=X + 1)
    np.savez(tmp_path / "b.npz", a=X + 1, z=X, label=[2])
    inputs, label = load(tmp_path)[1]
    assert ([each.min() for each in inputs], label, type(label)) == ([0, 1], 2, int)


def test_safetensors_needs_an_order(tmp_path: Path) -> None:
    arrays = {"a": torch.zeros(1), "z": torch.ones(1), "y": torch.ones(2, 2, dtype=torch.uint8)}
    save_file(arrays, tmp_path / "a.safetensors")
    with pytest.raises(RecipeMismatch, match=r"data\.args\.inputs"):
        load(tmp_path)[0]
    inputs, label = load(tmp_path, inputs=["z", "a"], label="y")[0]
    assert ([each.item() for each in inputs], label.dtype) == ([1, 0], torch.int64)


@pytest.mark.parametrize("args", [{"inputs": ["q"]}, {"label": "q"}])
def test_unknown_key(tmp_path: Path, args: dict[str, object]) -> None:
    np.savez(tmp_path / "a.npz", x=X)
    with pytest.raises(RecipeMismatch, match=r"^a\.npz: there is no key 'q'.*\['x'\]"):
        load(tmp_path, **args)[0]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X[0]}, r"float32 \[2, 3\]"),
        ({"x": X.astype(float)}, r"float64 \[1, 2, 3\]"),
        ({"x": X, "label": 1}, "the label is a class index"),
        ({"x": X, "y": X}, "absent"),
    ],
)
def test_odd_sample_names_both_files(tmp_path: Path, arrays: dict, message: str) -> None:
    np.savez(tmp_path / "a.npz", x=X)
    np.savez(tmp_path / "b.npz", **arrays)
    with pytest.raises(InputError, match=rf"^b\.npz: .*{message}, but in a\.npz"):
        load(tmp_path)[1]


def test_objects_are_never_unpickled(tmp_path: Path) -> None:
    np.savez(tmp_path / "a.npz", x=X, notes=np.array({"by": "me"}))
    with pytest.raises(InputError, match=r"^a\.npz: .*no Python objects"):
        load(tmp_path)[0]
    assert load(tmp_path, inputs=["x"])[0][0].shape == X.shape


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.safetensors"])
def test_truncated_file_is_named(tmp_path: Path, name: str) -> None:
    np.save(tmp_path / "a.npy", X)
    np.savez(tmp_path / "a.npz", X)
    save_file({"x": torch.tensor(X)}, tmp_path / "a.safetensors")
    os.truncate(tmp_path / name, (tmp_path / name).stat().st_size - 5)
    data = load(tmp_path, glob=name)
    with pytest.raises(InputError, match=f"^{name}: cannot be read"):
        data[0]
