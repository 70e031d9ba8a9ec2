"""How close two sets of outputs are, summed sample by sample."""

import math
from collections.abc import Sequence
from typing import TypedDict

import torch

from toolchain.protocol.jobs import Slice
from toolchain.protocol.results import Closeness
from toolchain.worker.errors import InputError, RecipeMismatch
from toolchain.worker.measure.metrics import Outputs

# JSON has no infinity: equal outputs get the top of this range, and NaN the bottom.
SQNR_LIMIT = 200.0


class Sums(TypedDict):
    signal: float
    noise: float | None  # none where either side is not finite
    cosine: float
    nan: int
    inf: int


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


def compare(reference: torch.Tensor, actual: torch.Tensor) -> Sums:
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


def sqnr_db(rows: Sequence[Sums]) -> float:
    if any(row["noise"] is None for row in rows):
        return -SQNR_LIMIT
    signal = math.fsum(row["signal"] for row in rows)
    noise = math.fsum(row["noise"] or 0 for row in rows)
    if not noise or not signal:
        return -SQNR_LIMIT if noise else SQNR_LIMIT
    return round(max(-SQNR_LIMIT, min(SQNR_LIMIT, 10 * math.log10(signal / noise))), 2)


def summarize(rows: Sequence[Sums]) -> Closeness:
    return {
        "sqnr_db": sqnr_db(rows),
        "cosine": round(math.fsum(row["cosine"] for row in rows) / len(rows), 6),
        "nan": sum(row["nan"] for row in rows),
        "inf": sum(row["inf"] for row in rows),
    }
