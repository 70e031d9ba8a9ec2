"""How much of what the gates allow an error uses up.

Each gate becomes a linear map of the error, whose squared length is that share. So it is smooth
where regret is a matter of a few ties, and a gradient tells what each layer adds to it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean

import torch

from toolchain.catalog.budgets import BUDGETS, LEAST_SQNR_DB, Reading
from toolchain.worker.measure.readings import budget_of
from toolchain.worker.measure.views import View
from toolchain.worker.metrics.regret import are_chances, by_class
from toolchain.worker.models.boxes import SURE, Candidates
from toolchain.worker.models.task import Task

_RIVALS = 4  # of the best class
_AFTER_THE_RUNNER_UP = 0.25  # a later rival wins only where the error is large
_LEAST_RIVALRY = 0.005  # a few confident samples do not show that there are no ties
_LEAST_CHANCE = 0.05  # by which a probability's error is divided, to give a logit's
_LEAST_PROBABILITY = 0.05  # as a mean size; the verdict lets the errors of tinier ones pass
_TINY = 1e-30
_AGREEMENT = "min_agreement"
# The points of agreement that a squared error costs: of a score, and of a box against its size.
# They were fitted to DETR on COCO photos, at 6 to 16 bits.
_FOR_A_SCORE, _FOR_A_BOX = 150, 30
_LEAST_OBJECTS = 0.05  # in a photo


class Yardstick:
    def __init__(
        self,
        floats: Iterable[Mapping[str, View]],
        reading: Reading,
        stated: Mapping[str, float],
        task: Task,
    ) -> None:
        self._task, self._limits = task, dict[str, dict[str, float]]()
        self._least_agreement = None
        if reading == "detections" and not task.about.decode:
            self._least_agreement = (stated or BUDGETS).get(_AGREEMENT)
        elif reading == "detections" or _AGREEMENT in stated:  # nothing smooth leads to the boxes
            reading, stated = "values", {key: it for key, it in stated.items() if key != _AGREEMENT}
        signals = defaultdict[str, list[float]](list)
        for views in floats:
            for name, view in views.items():
                if name not in self._limits:
                    self._limits[name] = _limits(view, reading, stated)
                signals[name] += (_signal(it, view) for it in view.tensors)
            if found := self._candidates(views):
                signals[_AGREEMENT].append(
                    max(_LEAST_OBJECTS, float(_weights(found).square().sum()))
                )
        self._signals = {name: max(fmean(it), _TINY) for name, it in signals.items()}

    @property
    def is_blind(self) -> bool:
        """As for a model that gives only ids."""
        return not any(self._limits.values())

    def _candidates(self, views: Mapping[str, View]) -> Candidates | None:
        if self._least_agreement is None:
            return None
        whole = ((name, it) for name, it in views.items() if not (it.part_of or it.run))
        return self._task.candidates({name.rpartition("/")[2]: it.tensors[0] for name, it in whole})

    def errors(
        self, wanted: Mapping[str, View], got: Mapping[str, View]
    ) -> Iterator[tuple[str, torch.Tensor]]:
        """For each call and each gate of each view. A gate's share is the mean over the calls."""
        if (before := self._candidates(wanted)) and (after := self._candidates(got)):
            allowed = max(100 - (self._least_agreement or 0), 0.1) * self._signals[_AGREEMENT]
            yield _AGREEMENT, _between_candidates(before, after) / allowed**0.5
        for name, view in wanted.items():
            for gate, limit in self._limits.get(name, {}).items():
                for reference, actual in zip(view.tensors, got[name].tensors, strict=True):
                    error = (actual - reference).where(reference.isfinite(), 0)
                    if gate == "min_sqnr_db":
                        error = error * (10 ** (limit / 10) / self._signals[name]) ** 0.5
                    elif gate == "max_kl":
                        error = _diverging(reference, error, view) / max(limit, 1e-6) ** 0.5
                    elif gate == "min_cosine":
                        error = _across(reference, error) / max(2 * (1 - limit), _TINY) ** 0.5
                    else:
                        error = _between_rivals(reference, error) / max(limit, 1e-3) ** 0.5
                    yield f"{name} {gate}", error


def _limits(view: View, reading: Reading, stated: Mapping[str, float]) -> dict[str, float]:
    is_float = view.tensors[0].is_floating_point() and view.tensors[0].numel()
    if not is_float or view.kind.name not in ("values", "probabilities", "logits"):
        return {}
    is_scores = view.is_first and not (view.run or view.part_of)
    limits = {it: BUDGETS[it] for it in budget_of(view, reading)}
    if stated:
        fit = {"max_regret": is_scores, "min_cosine": not view.run}
        fit["max_kl"] = view.kind.name == "logits" and not view.run
        limits = {gate: it for gate, it in stated.items() if fit.get(gate, True)}
    own = {gate: it for gate, it in limits.items() if gate != _AGREEMENT}
    return {"min_sqnr_db": LEAST_SQNR_DB} | own


def _signal(values: torch.Tensor, view: View) -> float:
    least = values.numel() * _LEAST_PROBABILITY**2 if view.kind.name == "probabilities" else 0
    return max(least, float(values.double().nan_to_num(0, 0, 0).square().sum()))


def _across(reference: torch.Tensor, error: torch.Tensor) -> torch.Tensor:
    """Half its squared length is what the cosine loses."""
    reference = reference.nan_to_num(0, 0, 0)
    length = float(reference.double().norm()) or 1.0
    direction = reference / length
    return (error - direction * (direction * error).sum()) / length


def _diverging(reference: torch.Tensor, error: torch.Tensor, view: View) -> torch.Tensor:
    """Its squared length is the KL divergence for each frame that is not blank."""
    chances = reference.softmax(-1)
    steps = (reference + error).log_softmax(-1) - reference.log_softmax(-1)
    # The square of a small step is its divergence, with a gradient that does not vanish.
    small = steps.abs() < 0.01
    safe = steps.where(~small, 1.0).clamp(max=50)
    exact = safe.sign() * (safe.expm1() - safe).sqrt()
    written = max(1, int((reference.argmax(-1) != view.kind.blank).sum()))
    return (steps / 2**0.5).where(small, exact) * (chances / written).sqrt()


def _between_rivals(reference: torch.Tensor, error: torch.Tensor) -> torch.Tensor:
    """Its squared length is the regret to expect, in points.

    Noise of variance v on the lead of a class of probability p over one of q overturns near ties,
    and over many samples that costs v * p * q / (p + q) / 4.
    """
    is_in_range = are_chances(reference)
    scores, moved = by_class(reference, is_in_range), by_class(reference + error, is_in_range)
    chances = scores if is_in_range else scores.softmax(-1).nan_to_num(0)
    best, places = chances.topk(min(_RIVALS + 1, scores.shape[-1]))
    steps = (moved - scores).gather(-1, places).nan_to_num(0)
    steps = steps / best.clamp(min=_LEAST_CHANCE) if is_in_range else steps
    first, rivals = best[..., :1], best[..., 1:]
    rivalry = (first * rivals / (first + rivals).clamp(min=_TINY)).clamp(min=_LEAST_RIVALRY)
    rivalry[..., 1:] *= _AFTER_THE_RUNNER_UP
    return (steps[..., :1] - steps[..., 1:]) * (25 * rivalry / first.numel()).sqrt()


def _weights(candidates: Candidates) -> torch.Tensor:
    """Near 1 for a confident one, and 0 for the background."""
    return ((candidates.chances.amax(1, keepdim=True) - SURE / 2) / SURE).nan_to_num(0).clamp(0, 1)


def _between_candidates(wanted: Candidates, got: Candidates) -> torch.Tensor:
    """Its squared length is the agreement to lose, in points, times the number of objects."""
    sizes = wanted.boxes[:, 2:].abs().repeat(1, 2).clamp(min=_TINY**0.25)
    # A box that has left its object is lost just once, however far it went.
    moved = ((got.boxes - wanted.boxes) / sizes * 2).tanh() / 2 * _weights(wanted)
    scored = got.chances - wanted.chances
    # The smallest errors are thousands, and change no detection.
    scored = scored * (torch.maximum(got.chances.detach(), wanted.chances) >= _LEAST_CHANCE)
    return torch.cat([moved * _FOR_A_BOX**0.5, scored * _FOR_A_SCORE**0.5], 1)
