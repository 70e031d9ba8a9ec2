"""How well outputs fit their labels, on one sample."""

import math
from collections.abc import Callable
from typing import Any

import torch

from toolchain.worker.core.errors import InputError
from toolchain.worker.core.trees import leaves, named_tensors

IGNORED_ID = 255

Outputs = dict[str, torch.Tensor]
Score = dict[str, list[Any]]  # one sample's items for each metric


def score(result: Any, label: Any, metric: Callable[..., Any] | None) -> Score:
    """One sample's share of the metrics. The label's shape decides which ones apply."""
    outputs = named_tensors(result)
    if metric:
        holds_only_tensors = outputs and len(outputs) == len(list(leaves(result)))
        value = float(metric(tuple(outputs.values()) if holds_only_tensors else result, label))
        if not math.isfinite(value):
            raise InputError(f"`data.metric` returned {value}; it has to return a finite number")
        return {"metric": [value]}
    if not outputs or not (isinstance(label, int) or hasattr(label, "dtype")):
        return {}
    truth, logits = torch.as_tensor(label), next(iter(outputs.values()))
    if truth.is_floating_point() or not logits.is_floating_point() or logits.dim() < 2:
        return {}
    if logits.shape[1] > 1 and logits.numel() == logits.shape[1] * len(logits):
        return _ranks(logits.flatten(1), truth.flatten()) if truth.numel() == len(logits) else {}
    if logits.dim() == 4 and logits.shape[1] > 1 and truth.dim() >= 2:
        return _overlaps(logits, truth.reshape(len(logits), *truth.shape[-2:]).long())
    return {}


def _stray(truth: torch.Tensor, classes: int) -> Score:
    """Labels of another task, such as ImageNet's for a model of ten classes, measure nothing."""
    stray = truth[(truth < 0) | (truth >= classes)]
    if not stray.numel():
        return {}
    return {
        "stray": [f"a label is {int(stray[0])}, and the model's classes are 0 to {classes - 1}"]
    }


def _ranks(logits: torch.Tensor, truth: torch.Tensor) -> Score:
    if stray := _stray(truth, logits.shape[1]):
        return stray
    # Quantized scores tie often. The lower class wins, as it does in an app's argmax.
    best = logits.argsort(dim=1, descending=True, stable=True)[:, :5] == truth[:, None]
    top1, top5 = (100 * best[:, 0]).tolist(), (100 * best.any(dim=1)).tolist()
    return {"top1": top1, "top5": top5, "classes": [logits.shape[1]]}


def _overlaps(logits: torch.Tensor, truth: torch.Tensor) -> Score:
    if logits.shape[-2:] != truth.shape[-2:]:
        logits = torch.nn.functional.interpolate(logits, truth.shape[-2:], mode="bilinear")
    classes, counted = logits.shape[1], truth != IGNORED_ID
    guess, truth = logits.argmax(dim=1)[counted], truth[counted]
    if stray := _stray(truth, classes):
        return stray
    both, guessed, true = (
        torch.bincount(ids, minlength=classes) for ids in (truth[guess == truth], guess, truth)
    )
    return {"miou": [torch.stack([both, guessed + true - both]).tolist()]}
