"""How close one output is to its reference, gathered sample by sample."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

import numpy
import torch

from toolchain.protocol.results import RUINED_SAMPLE_DB, Closeness
from toolchain.worker.core.errors import InputError
from toolchain.worker.graph.output_kinds import OutputKind
from toolchain.worker.measure.decisions import Decisions, best_of

# JSON has no infinity: equal outputs get the top of this range, and NaN the bottom.
SQNR_LIMIT = 200.0
_KL_LIMIT = 1000.0
_SCORES_AT_A_TIME = 2**16  # so that each step stays in the CPU's cache
# An element varies if it does so by more than float32's rounding, as a share of its own size.
_ROUNDING = 1e-5
# Eight bits hold a probability in steps of 0.004, so a tiny one is rightly given as zero.
_NEGLIGIBLE_PROBABILITY = 0.02


def decibels(signal: float, noise: float) -> float:
    if not math.isfinite(signal + noise) or (noise and not signal):
        return -SQNR_LIMIT
    ratio = 10 * math.log10(signal / noise) if noise else SQNR_LIMIT
    return round(max(-SQNR_LIMIT, min(SQNR_LIMIT, ratio)), 2)


def sqnr_db(reference: torch.Tensor, actual: torch.Tensor) -> float:
    _require_one_shape(reference, actual)
    wanted, got = _comparable(reference, actual)
    return decibels(float(wanted.square().sum()), float((wanted - got).square().sum()))


def _require_one_shape(reference: torch.Tensor, actual: torch.Tensor) -> None:
    if actual.shape != reference.shape:
        raise InputError(f"an output's shape changed from {reference.shape} to {actual.shape}")


def _comparable(reference: torch.Tensor, actual: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    wanted, got = reference.double(), actual.double()
    if wanted.sum().isfinite():
        return wanted, got
    # An infinity that the float model gives too, as in a masked score, is not a fault.
    same = torch.isinf(reference) & (reference == actual)
    return wanted.masked_fill(same, 0), got.masked_fill(same, 0)


def _dot(one: torch.Tensor, other: torch.Tensor) -> float:
    with numpy.errstate(all="ignore"):
        return float(numpy.vdot(one.numpy(force=True), other.numpy(force=True)))


@dataclass(frozen=True)
class _Sums:
    signal: float
    noise: float
    cosine: float
    is_negligible: bool

    @property
    def sqnr_db(self) -> float:
        return decibels(self.signal, self.noise)


class _Spread:
    """Each element's squared distance from its own mean, by Welford's method."""

    def __init__(self) -> None:
        self.count = 0
        self.mean = self.squares = torch.zeros((), dtype=torch.float64)

    def add(self, values: torch.Tensor) -> None:
        if self.count and values.shape != self.mean.shape:  # only the part that all of them have
            common = tuple(map(slice, map(min, values.shape, self.mean.shape)))
            if values.dim() != self.mean.dim() or not values[common].numel():
                return
            values, self.mean, self.squares = (
                values[common],
                self.mean[common],
                self.squares[common],
            )
        self.count += 1
        step = values - self.mean
        self.mean = self.mean + step / self.count
        self.squares = self.squares + step * (values - self.mean)


@dataclass
class _Tokens:
    """How far the choice of each next token lies from the reference's."""

    blank: int | None
    count: int = 0
    written: int = 0  # without blank frames, so that silence does not dilute the divergence
    agreed: int = 0
    divergence: float = 0.0

    def add(self, reference: torch.Tensor, actual: torch.Tensor) -> None:
        wanted, got = (it.log_softmax(-1) for it in (reference, actual))
        self.count += len(wanted)
        best = best_of(wanted)
        self.written += len(best) if self.blank is None else int((best != self.blank).sum())
        self.agreed += int((best == best_of(got)).sum())
        self.divergence += float((wanted.exp() * (wanted - got)).sum(dtype=torch.float64))


class Tally:
    def __init__(self, kind: OutputKind) -> None:
        self._kind = kind
        self._samples: list[_Sums] = []
        self._signal, self._noise = _Spread(), _Spread()
        self._decisions = Decisions()
        self._tokens = _Tokens(kind.blank)
        self._nan = self._inf = self._reference_nan = 0

    @property
    def is_of_values(self) -> bool:
        return self._kind.name in ("values", "probabilities", "logits")

    def add(self, references: Sequence[torch.Tensor], actuals: Sequence[torch.Tensor]) -> float:
        """Takes what one sample's calls gave, and returns that sample's SQNR."""
        signal = noise = energy = product = largest = 0.0
        for wanted, got, shows_what_varies in self._pieces(references, actuals):
            error = wanted - got
            if not math.isfinite(wrong := _dot(error, error)):
                self._nan += int(got.isnan().sum())
                self._inf += int(got.isinf().sum())
                self._reference_nan += int(wanted.isnan().sum())
            signal, noise = signal + _dot(wanted, wanted), noise + wrong
            energy, product = energy + _dot(got, got), product + _dot(wanted, got)
            if self._kind.name == "probabilities" and error.numel():
                largest = max(largest, float(error.abs().max()))
            if shows_what_varies:
                self._signal.add(wanted)
                self._noise.add(error)
        norms = math.sqrt(signal * energy)
        cosine = product / norms if norms and math.isfinite(norms) else float(noise == 0)
        is_negligible = self._kind.name == "probabilities" and largest <= _NEGLIGIBLE_PROBABILITY
        is_negligible &= math.isfinite(noise)
        self._samples.append(_Sums(signal, noise, cosine, is_negligible))
        return self._samples[-1].sqnr_db

    def _pieces(
        self, references: Sequence[torch.Tensor], actuals: Sequence[torch.Tensor]
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor, bool]]:
        """Each call's values, and for logits a few tokens at a time. It counts their choices."""
        for reference, actual in zip(references, actuals, strict=True):
            _require_one_shape(reference, actual)
            self._decisions.add(reference, actual, self._kind)
            if self._kind.name != "logits":
                yield *_comparable(reference, actual), True
                continue
            tokens = max(1, _SCORES_AT_A_TIME // reference.shape[-1])
            whole = [it.flatten(0, -2) for it in (reference, actual)]
            # The last tokens come first and show what varies, since all chats start alike.
            for position, end in enumerate(range(len(whole[0]), 0, -tokens)):
                pair = [it[max(0, end - tokens) : end] for it in whole]
                self._tokens.add(*pair)
                # Adding a number to every score changes no choice.
                wanted, got = (it - it.mean(-1, keepdim=True) for it in _comparable(*pair))
                yield wanted, got, not position

    @property
    def pooled_db(self) -> float:
        samples = self._samples
        return decibels(sum(it.signal for it in samples), sum(it.noise for it in samples))

    @property
    def is_beneath_notice(self) -> bool:
        return all(it.is_negligible for it in self._samples)

    @property
    def other_decisions(self) -> int:
        return self._decisions.differing

    def summary(self) -> Closeness:
        each = [sample.sqnr_db for sample in self._samples]
        ruined = (it for it in self._samples if it.sqnr_db < RUINED_SAMPLE_DB)
        decisions = self._decisions
        summary = Closeness(
            sqnr_db=self.pooled_db,
            cosine=round(math.fsum(it.cosine for it in self._samples) / len(each), 6),
            nan=self._nan,
            inf=self._inf,
            kind=self._kind.name,
            reference_nan=self._reference_nan,
            median_db=round(median(each), 2),
            worst_db=min(each),
            ruined_samples=sum(not it.is_negligible for it in ruined),
            varying_db=self._varying_db(),
            decisions=decisions.telling,
            other_decisions=decisions.differing,
        )
        if count := self._tokens.count:
            kl = self._tokens.divergence / max(1, self._tokens.written)
            summary["kl"] = round(max(0.0, kl), 6) if math.isfinite(kl) else _KL_LIMIT
            summary["top1_agreement"] = round(100 * self._tokens.agreed / count, 2)
            summary["tokens"] = count
        return summary

    def _varying_db(self) -> float | None:
        signal = self._signal
        varies = signal.squares > signal.count * (_ROUNDING * signal.mean).square()
        if not varies.any():
            return None
        figure = decibels(float(signal.squares[varies].sum()), float(self._noise.squares.sum()))
        return None if self.is_beneath_notice and figure < RUINED_SAMPLE_DB else figure
