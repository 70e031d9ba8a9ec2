"""How close two sets of outputs are, and how well one fits its labels, summed sample by sample."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from toolchain.protocol import Slice
from toolchain.worker.errors import InputError, RecipeMismatch

# JSON has no infinity: equal outputs get the top of this range, and NaN the bottom.
SQNR_LIMIT = 200.0
IGNORED_ID = 255

Outputs = dict[str, torch.Tensor]
Row = dict[str, Any]


def with_slices(outputs: Outputs, slices: dict[str, Slice]) -> Outputs:
    parts = {}
    for name, part in slices.items():
        source = part["output"] or next(iter(outputs))
        whole = outputs.get(source)
        if whole is None or not -whole.dim() <= part["axis"] < whole.dim():
            shapes = ", ".join(f"{key} {list(it.shape)}" for key, it in outputs.items())
            raise RecipeMismatch(f"`model.slices.{name}` fits none of the outputs: {shapes}")
        parts[f"{source}[{name}]"] = cut = whole.movedim(part["axis"], 0)[
            part["start"] : part["stop"]
        ]
        if not cut.numel():
            raise RecipeMismatch(
                f"`model.slices.{name}` is empty in a shape of {list(whole.shape)}"
            )
    return outputs | parts


def compare(reference: torch.Tensor, actual: torch.Tensor) -> Row:
    if actual.shape != reference.shape:
        raise InputError(f"an output's shape changed from {reference.shape} to {actual.shape}")
    wanted, got = reference.double().flatten(), actual.double().flatten()
    # An infinity that the float model gives too, as in a masked score, is not a fault.
    differs = ~(torch.isinf(wanted) & (wanted == got))
    wanted, got = wanted[differs], got[differs]
    nan, inf = int(torch.isnan(got).sum()), int(torch.isinf(got).sum())
    if nan or inf or not torch.isfinite(wanted).all():
        return {"signal": 0.0, "noise": None, "cosine": 0.0, "nan": nan, "inf": inf}
    signal, noise = float(wanted.square().sum()), float((wanted - got).square().sum())
    norms = math.sqrt(signal * float(got.square().sum()))
    cosine = float((wanted * got).sum()) / norms if norms else float(noise == 0)
    return {"signal": signal, "noise": noise, "cosine": cosine, "nan": 0, "inf": 0}


def sqnr_db(rows: Sequence[Row]) -> float:
    if any(row["noise"] is None for row in rows):
        return -SQNR_LIMIT
    signal, noise = (math.fsum(row[key] for row in rows) for key in ("signal", "noise"))
    if not noise or not signal:
        return -SQNR_LIMIT if noise else SQNR_LIMIT
    return round(max(-SQNR_LIMIT, min(SQNR_LIMIT, 10 * math.log10(signal / noise))), 2)


def summarize(rows: Sequence[Row]) -> Row:
    return {
        "sqnr_db": sqnr_db(rows),
        "cosine": round(math.fsum(row["cosine"] for row in rows) / len(rows), 6),
        "nan": sum(row["nan"] for row in rows),
        "inf": sum(row["inf"] for row in rows),
    }


def score(outputs: Outputs, label: Any, metric: Callable[..., Any] | None) -> Row:
    """One sample's share of the metrics. The label's shape decides which ones apply."""
    if metric:
        value = float(metric(tuple(outputs.values()), label))
        if not math.isfinite(value):
            raise InputError(f"`data.metric` returned {value}; it has to return a finite number")
        return {"metric": [value]}
    if not (isinstance(label, int) or hasattr(label, "dtype")):
        return {}
    truth, logits = torch.as_tensor(label), next(iter(outputs.values()))
    if truth.is_floating_point() or not logits.is_floating_point() or logits.dim() < 2:
        return {}
    if logits.shape[1] > 1 and logits.numel() == logits.shape[1] * len(logits):
        return _ranks(logits.flatten(1), truth.flatten()) if truth.numel() == len(logits) else {}
    if logits.dim() == 4 and logits.shape[1] > 1 and truth.dim() >= 2:
        return _overlaps(logits, truth.reshape(len(logits), *truth.shape[-2:]).long())
    return {}


def _stray(truth: torch.Tensor, classes: int) -> Row:
    """Labels of another task, such as ImageNet's for a model of ten classes, measure nothing."""
    stray = truth[(truth < 0) | (truth >= classes)]
    if not stray.numel():
        return {}
    return {
        "stray": [f"a label is {int(stray[0])}, and the model's classes are 0 to {classes - 1}"]
    }


def _ranks(logits: torch.Tensor, truth: torch.Tensor) -> Row:
    if stray := _stray(truth, logits.shape[1]):
        return stray
    # Quantized scores tie often. The lower class wins, as it does in an app's argmax.
    best = logits.argsort(dim=1, descending=True, stable=True)[:, :5] == truth[:, None]
    return {"top1": (100 * best[:, 0]).tolist(), "top5": (100 * best.any(dim=1)).tolist()}


def _overlaps(logits: torch.Tensor, truth: torch.Tensor) -> Row:
    if logits.shape[-2:] != truth.shape[-2:]:
        logits = torch.nn.functional.interpolate(logits, truth.shape[-2:], mode="bilinear")
    classes, counted = logits.shape[1], truth != IGNORED_ID
    guess, truth = logits.argmax(dim=1)[counted], truth[counted]
    if stray := _stray(truth, classes):
        return stray
    both, guessed, true = (
        torch.bincount(ids, minlength=classes) for ids in (truth[guess == truth], guess, truth)
    )
    return {"overlap": [torch.stack([both, guessed + true - both]).tolist()]}


def metrics(rows: Sequence[Row]) -> Row:
    """Top-1, top-5 and mIoU are in percent. The first is the one that gates judge."""
    values: dict[str, list[Any]] = {}
    for row in rows:
        for name, items in row.items():
            values.setdefault(name, []).extend(items)
    result: Row = {}
    if "stray" in values:
        return result
    if overlaps := values.pop("overlap", None):
        both, either = torch.tensor(overlaps, dtype=torch.float64).sum(dim=0)
        if either.any():
            result["miou"] = round(100 * float((both / either)[either > 0].mean()), 4)
    return result | {name: round(math.fsum(it) / len(it), 4) for name, it in values.items()}
