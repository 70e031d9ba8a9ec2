"""One vector for a text, pooled as the repository's sentence-transformers files say."""

from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

from toolchain.worker.errors import RecipeMismatch
from toolchain.worker.tasks import repository as hub

Pool = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def _last(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return _mean(states, mask * (mask.cumsum(1) == mask.sum(1, keepdim=True)))


def _mean(states: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


def _max(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return torch.where(mask > 0, states, states.amin(1, keepdim=True)).amax(1)


# By their old and their new name, in the order in which several are joined.
_POOLS: dict[tuple[str, str], Pool] = {
    ("cls_token", "cls"): lambda states, mask: states[:, 0],
    ("max_tokens", "max"): _max,
    ("mean_tokens", "mean"): _mean,
    ("mean_sqrt_len_tokens",) * 2: lambda states, mask: _mean(states, mask) * mask.sum(1).sqrt(),
    ("weightedmean_tokens", "weightedmean"): lambda it, mask: _mean(it, mask * mask.cumsum(1)),
    ("lasttoken", "lasttoken"): _last,
}


class _Normalize(torch.nn.Module):
    def forward(self, vector: torch.Tensor) -> torch.Tensor:
        return vector / vector.square().sum(-1, keepdim=True).sqrt().clamp(min=1e-12)


class Embedder(torch.nn.Module):
    def __init__(self, repository: Path) -> None:
        super().__init__()
        self.hub = hub.model(repository, transformers.AutoModel, unused="pooler")
        self.hub.config.use_cache = False
        self.pools: list[Pool] = [_mean]  # as sentence-transformers does for a plain model
        self.after = torch.nn.Sequential()
        for module in hub.settings(repository, "modules.json"):
            kind, folder = module["type"].rpartition(".")[2], repository / module["path"]
            if kind == "Pooling":
                self.pools = _pools(folder)
            elif kind in ("Dense", "Normalize"):
                self.after.append(_dense(folder) if kind == "Dense" else _Normalize())
            elif kind != "Transformer":
                raise RecipeMismatch(f"modules.json has a {kind}, which is not supported. {_OWN}")

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> object:
        states = self.hub(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask[..., None].float()
        pooled = [pool(states, mask) for pool in self.pools]
        return {"embedding": self.after(torch.cat(pooled, 1) if pooled[1:] else pooled[0])}


_OWN = "Write the model yourself, with a `model.factory`."


def _pools(folder: Path) -> list[Pool]:
    stated = hub.settings(folder, "config.json")
    modes = [it] if isinstance(it := stated.get("pooling_mode") or [], str) else it
    by_name = {new: pool for (_, new), pool in _POOLS.items()}
    flagged = [pool for (old, _), pool in _POOLS.items() if stated.get(f"pooling_mode_{old}")]
    if not by_name.keys() >= set(modes) or not (modes or flagged):
        raise RecipeMismatch(f"{folder.name}/config.json names no pooling that is known. {_OWN}")
    return [by_name[mode] for mode in modes] or flagged


def _dense(folder: Path) -> torch.nn.Module:
    stated = hub.settings(folder, "config.json")
    activation = stated.get("activation_function", "Tanh").rpartition(".")[2]
    if not (folder / "model.safetensors").is_file() or not hasattr(torch.nn, activation):
        raise RecipeMismatch(f"{folder.name} lacks model.safetensors or a known activation. {_OWN}")
    linear = torch.nn.Linear(stated["in_features"], stated["out_features"], stated["bias"])
    weights = load_file(folder / "model.safetensors").items()
    linear.load_state_dict({name.removeprefix("linear."): it for name, it in weights})
    return torch.nn.Sequential(linear, getattr(torch.nn, activation)())


build = Embedder
