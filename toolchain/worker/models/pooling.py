"""The modules of sentence-transformers that turn the states of tokens into one vector."""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file

from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.models import repository as hub

WRITE_YOUR_OWN = "Write the model yourself, with a `model.factory`."

Pool = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def _first(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return _mean(states, mask * (mask.cumsum(1) == 1))


def _last(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return _mean(states, mask * (mask.cumsum(1) == mask.sum(1, keepdim=True)))


def _mean(states: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


def _max(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return torch.where(mask > 0, states, states.amin(1, keepdim=True)).amax(1)


# The name of each mode's old flag, in the order in which several are joined.
_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


def modes_in(folder: Path) -> list[str]:
    stated = hub.settings(folder, "config.json")
    modes = [it] if isinstance(it := stated.get("pooling_mode") or [], str) else it
    if not stated or not _FLAGS.keys() >= set(modes):
        raise RecipeMismatch(
            f"{folder.name}/config.json names no pooling that is known. {WRITE_YOUR_OWN}"
        )
    flagged = [mode for mode, flag in _FLAGS.items() if stated.get(f"pooling_mode_{flag}")]
    return modes or flagged or ["mean"]


class Pooling(torch.nn.Module):
    def __init__(self, modes: list[str], pads_left: bool, skipped: int = 0) -> None:
        """`skipped` counts the tokens of a prompt that is not pooled."""
        super().__init__()
        self._modes, self._pads_left, self._skipped = modes, pads_left, skipped

    def forward(self, states: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        skipped, mask = self._skipped, attention_mask[..., None].float()
        if skipped:
            mask = mask * (mask.cumsum(1) > skipped)
        pools: dict[str, Pool] = {
            "cls": _first if self._pads_left else lambda it, _: it[:, skipped],
            "max": _max,
            "mean": _mean,
            "mean_sqrt_len_tokens": lambda it, mask: _mean(it, mask) * mask.sum(1).sqrt(),
            "weightedmean": lambda it, mask: _mean(it, mask * (mask.cumsum(1) + skipped)),
            "lasttoken": _last,
        }
        pooled = [pools[mode](states, mask) for mode in self._modes]
        return torch.cat(pooled, 1) if pooled[1:] else pooled[0]


class Normalize(torch.nn.Module):
    def forward(self, vector: torch.Tensor) -> torch.Tensor:
        return vector / vector.square().sum(-1, keepdim=True).sqrt().clamp(min=1e-12)


class Dense(torch.nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        stated = hub.settings(folder, "config.json")
        activation = stated.get("activation_function", "Tanh").rpartition(".")[2]
        if not (folder / "model.safetensors").is_file() or not hasattr(torch.nn, activation):
            raise RecipeMismatch(
                f"{folder.name} lacks model.safetensors or a known activation. {WRITE_YOUR_OWN}"
            )
        sizes = stated["in_features"], stated["out_features"]
        self.linear = torch.nn.Linear(*sizes, stated.get("bias", True))
        self.activation = getattr(torch.nn, activation)()
        self.residual: torch.nn.Module | None = None
        if stated.get("use_residual"):
            keeps_size = sizes[0] == sizes[1]
            self.residual = torch.nn.Identity() if keeps_size else torch.nn.Linear(*sizes, False)
        self.load_state_dict(load_file(folder / "model.safetensors"))

    def forward(self, vector: torch.Tensor) -> torch.Tensor:
        changed = self.activation(self.linear(vector))
        return changed if self.residual is None else changed + self.residual(vector)
