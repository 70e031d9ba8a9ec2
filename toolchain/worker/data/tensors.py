"""The `tensors` loader."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import torch

from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.arrays import SUFFIXES, read_arrays
from toolchain.worker.data.listing import File, find_samples

Label: TypeAlias = int | torch.Tensor | None


class Tensors:
    """One file a sample, holding the model's inputs exactly as it takes them."""

    def __init__(
        self,
        root: Path,
        *,
        glob: str | None = None,
        inputs: Sequence[str] | None = None,
        label: str | None = None,
    ) -> None:
        self._files = find_samples(root, glob, SUFFIXES, "tensor file")
        self._inputs = inputs
        self._label = label
        self._expected: dict[str, str] | None = None

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor | tuple[torch.Tensor, ...], Label]:
        file, first = self._files[index], self._files[0]
        inputs, label = self._read(file)
        found = _describe(inputs, label)
        if self._expected is None:
            # Always the first file, so that every stage holds its samples to the same form.
            self._expected = found if file == first else _describe(*self._read(first))
        for part in self._expected | found:
            if found.get(part) != self._expected.get(part):
                raise InputError(
                    f"{file.id}: {part} is {found.get(part, 'absent')}, but in {first.id} it is "
                    f"{self._expected.get(part, 'absent')}. Save every sample with the same "
                    "keys, shapes and dtypes."
                )
        # Two .npz files may store the same keys in different orders.
        ordered = tuple(inputs[part] for part in self._expected if part in inputs)
        if self._inputs:
            ordered = tuple(inputs[_part(key, self._inputs)] for key in self._inputs)
        return ordered[0] if len(ordered) == 1 else ordered, label

    def sample_id(self, index: int) -> str:
        return self._files[index].id

    def _read(self, file: File) -> tuple[dict[str, torch.Tensor], Label]:
        label = self._label or "label"
        names, arrays = read_arrays(file, {*self._inputs, label} if self._inputs else None)
        asked = [("inputs", key) for key in self._inputs or ()]
        for arg, key in [*asked, ("label", label)] if self._label else asked:
            if key not in names:
                held = "one array without a name" if names == [""] else names
                raise RecipeMismatch(
                    f"{file.id}: there is no key {key!r}; the file holds {held}. "
                    f"Correct data.args.{arg}, or the file."
                )
        keys = self._inputs or [name for name in names if name != label]
        if not keys:
            raise InputError(f"{file.id}: holds no input array. Save it again, or remove it.")
        if not self._inputs and len(keys) > 1 and file.id.lower().endswith(".safetensors"):
            raise RecipeMismatch(
                f"{file.id}: holds {keys}, and safetensors keeps no order. "
                "List the keys in data.args.inputs, in the order that the model takes them."
            )
        return {_part(key, keys): arrays[key] for key in keys}, _as_label(arrays.get(label))


def _part(key: str, keys: Sequence[str]) -> str:
    return "the input" if len(keys) == 1 else f"the input {key!r}"


def _as_label(array: torch.Tensor | None) -> Label:
    if array is None or array.is_floating_point() or array.is_complex():
        return array
    return int(array.item()) if array.numel() == 1 else array.to(torch.int64)


def _describe(inputs: dict[str, torch.Tensor], label: Label) -> dict[str, str]:
    return {
        part: "a class index"
        if isinstance(value, int)
        else f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
        for part, value in {**inputs, "the label": label}.items()
        if value is not None
    }
