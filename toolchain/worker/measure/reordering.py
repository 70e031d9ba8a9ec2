"""Two candidates whose scores nearly tie may change places, which costs an app nothing."""

import math
from collections.abc import Sequence

import torch

_MOST_PAIRS = 2**24
_NEAR = 0.5  # of the way to the reference's next row, so that no row has two partners


def in_the_order_of(
    reference: Sequence[torch.Tensor], actual: Sequence[torch.Tensor], axis: int
) -> list[torch.Tensor]:
    """Moves each row of `actual` to the place of the reference's row that it clearly is.

    The scores stay where they are, so a file that does not sort them is still found out.
    """
    leading = list(max((it.shape[: axis + 1] for it in reference), key=len, default=[]))
    count = math.prod(leading)
    if not (leading and 1 < leading[-1] <= _MOST_PAIRS / max(1, count)):
        return list(actual)
    fitting = [
        n for n, it in enumerate(reference) if [*it.shape[: axis + 1]] == leading and it.numel()
    ]
    wanted, got = (
        [side[n].reshape(-1, leading[-1], side[n].numel() // count) for n in fitting]
        for side in (reference, actual)
    )
    scores = [_are_sorted(it) for it in wanted]
    if not any(it.any() for it in scores):
        return list(actual)
    order = _order(*(torch.cat([it.double() for it in side], -1) for side in (wanted, got)))
    moved = list(actual)
    for n, rows, stays in zip(fitting, got, scores, strict=True):
        moved[n] = rows.where(stays, rows.take_along_dim(order[..., None], 1)).view(actual[n].shape)
    return moved


def _are_sorted(rows: torch.Tensor) -> torch.Tensor:
    steps = rows.double().diff(dim=1).flatten(0, 1)
    return ((steps <= 0).all(0) ^ (steps >= 0).all(0)) & rows.is_floating_point()


def _order(wanted: torch.Tensor, got: torch.Tensor) -> torch.Tensor:
    """Rows without a partner keep their order among themselves."""
    spread = wanted.std(1, keepdim=True)
    wanted, got = (it / spread.where(spread > 0, 1) for it in (wanted, got))
    apart = torch.cdist(wanted, wanted).topk(2, largest=False).values[..., 1]
    distance, order = torch.cdist(wanted, got).min(-1)
    for places, is_found in zip(order, distance < _NEAR * apart, strict=True):
        every = torch.arange(len(places))
        places[~is_found] = every[~torch.isin(every, places[is_found])][: int((~is_found).sum())]
    return order
