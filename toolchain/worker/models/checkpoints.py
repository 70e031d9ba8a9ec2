"""Reading a checkpoint without running pickled code, and fitting it to a model."""

import argparse
import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file

from toolchain.worker.core.errors import InputError

_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")
_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model", "net", "module")
# Added by DataParallel, torch.compile and training frameworks.
_WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")

State = dict[str, torch.Tensor]


def load_weights(model: torch.nn.Module, path: Path) -> list[str]:
    """Returns the checkpoint's keys that the model has no use for."""
    own = model.state_dict(keep_vars=True)
    state = _without_prefixes(_read(_one_file(path)), own)
    # safetensors stores tied tensors under one of their names.
    provided = {id(own[name]) for name in state.keys() & own.keys()}
    missing = [
        name
        for name, tensor in own.items()
        if id(tensor) not in provided and not name.endswith("num_batches_tracked")
    ]
    unused = [name for name in state if name not in own]
    if missing:
        raise InputError(
            f"the weights lack {len(missing)} of the model's {len(own)} keys: {_some(missing)}."
            + (f" They have instead: {_some(unused)}." if unused else "")
            + " Check `model.factory`, `model.args` and `model.weights`."
        )
    misfits = [
        f"{name} is {list(state[name].shape)}, not {list(tensor.shape)}"
        for name, tensor in own.items()
        if name in state and state[name].numel() > 1 and state[name].shape != tensor.shape
    ]
    if misfits:
        raise InputError(f"the weights do not fit the model: {_some(misfits)}. Check `model.args`.")
    model.load_state_dict(state, strict=False)
    return unused


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def _one_file(path: Path) -> Path:
    if path.is_file():
        return path
    found = sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith("._")
    )
    if len(found) != 1:
        names = _some([str(file.relative_to(path)) for file in found])
        raise InputError(f"`model.weights` has to hold one weights file, not {len(found)}: {names}")
    return found[0]


def _read(file: Path) -> State:
    with file.open("rb") as stream:
        head = stream.read(64)
    if head[8:9] == b"{":
        return load_file(file)
    if head.startswith(b"version https://git-lfs"):
        raise InputError(
            "`model.weights` is a Git LFS pointer, not the weights; run `git lfs pull`"
        )
    try:
        # Training scripts commonly save their options beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace]):
            content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            "`model.weights` is not a plain checkpoint, and ptebuild runs no pickled code. Save "
            "`model.state_dict()` as .safetensors or .pth."
        ) from error
    while isinstance(content, Mapping) and (
        wrapped := [key for key in _WRAPPER_KEYS if isinstance(content.get(key), Mapping)]
    ):
        content = content[wrapped[0]]
    if not isinstance(content, Mapping):
        raise InputError(f"`model.weights` holds a {type(content).__name__}, not a state dict")
    return dict(content)


def _without_prefixes(state: State, own: State) -> State:
    candidates = [state]
    for candidate in candidates:
        candidates += [
            {name.removeprefix(prefix): tensor for name, tensor in candidate.items()}
            for prefix in _WRAPPER_PREFIXES
            if len(candidates) < 16 and any(name.startswith(prefix) for name in candidate)
        ]
    return max(candidates, key=lambda candidate: len(candidate.keys() & own.keys()))
