"""The figures of a model that writes tokens, over all the methods that score them."""

from collections.abc import Collection
from typing import NamedTuple

from toolchain.protocol.results import Closeness, Comparison


class Tokens(NamedTuple):
    kl: float
    top1_agreement: float
    tokens: int


def token_outputs(figures: Comparison) -> dict[str, Closeness]:
    """Without the extra calls at a method's bounds, and without an output's parts."""
    outputs = figures["outputs"].items()
    return {name: it for name, it in outputs if "kl" in it and not it.keys() & {"run", "part_of"}}


def pooled_tokens(outputs: Collection[Closeness]) -> Tokens:
    count = sum(it["tokens"] for it in outputs)
    return Tokens(
        round(sum(it["kl"] * it["tokens"] for it in outputs) / count, 6),
        sum(it["top1_agreement"] * it["tokens"] for it in outputs) / count,
        count,
    )
