"""How a model's answers are read where no task says so, and the budget that follows for each."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, TypedDict

import torch

from toolchain.catalog.budgets import FEWEST_DETECTIONS, GATES_OF, Reading
from toolchain.catalog.tasks import task_named
from toolchain.protocol.jobs import Model
from toolchain.protocol.signatures import FEW_SAMPLES, LATER
from toolchain.worker.measure.views import View, Views
from toolchain.worker.metrics.regret import are_chances, by_class
from toolchain.worker.models.boxes import SURE
from toolchain.worker.models.task import Task

_MANY = 16  # numbers; fewer may as well be coordinates
_FITTING_LABELS = 0.3  # as a share, which also has to be well above chance
_DECISIVE = 0.2  # the mean probability of the best class; an embedding's softmax is flat
_FEWEST_CHOICES = 3


class Look(TypedDict):
    """Of the first output, on one sample."""

    classes: int
    is_one_row: bool
    has_unit_length: bool
    is_a_softmax: bool
    is_signed: bool
    choice: int
    confidence: float
    agreement: float | None  # with the label


def reading_for(
    model: Model, task: Task, views: Views, answers: Iterable[Mapping[str, Any]], is_driven: bool
) -> Reading:
    """Takes the float model's answers."""
    stated = task_named(model["task"], task.about.layout).reading
    if is_driven and stated in (None, "detections", "frames"):
        return "values"  # its calls do not show what the driver makes of them
    if stated == "detections":
        found = (task.detections(next(views.calls(it))[1], ()) for it in answers)
        sure = sum(len(it.at_least(SURE).scores) for it in found if it)
        return stated if sure >= FEWEST_DETECTIONS else "values"
    return stated or reading_of([look_of(views.of(it), it["label"]) for it in answers])


def class_label(label: Any) -> torch.Tensor | None:
    """The class of a sample, or that of each of its pixels or tokens."""
    is_integral = isinstance(label, torch.Tensor) and not label.is_floating_point()
    return torch.as_tensor(label).flatten() if is_integral or isinstance(label, int) else None


def look_of(views: Mapping[str, View], labels: torch.Tensor | None) -> Look | None:
    first = next((it for it in views.values() if it.is_first), None)
    if not first or not (scores := first.tensors[0]).is_floating_point() or scores.numel() < 2:
        return None
    rows = by_class(scores.double(), is_in_range := are_chances(scores))
    rows = rows.reshape(-1, rows.shape[-1])
    fits = labels is not None and len(labels) == len(rows)
    return Look(
        classes=rows.shape[1],
        is_one_row=len(rows) == 1,
        has_unit_length=bool(((rows.norm(dim=1) - 1).abs() < 1e-3).all()),
        is_a_softmax=is_in_range and rows.numel() == scores.numel() and _sum_to_one(rows),
        is_signed=bool((rows < 0).any()),
        choice=int(rows[0].argmax()),
        confidence=float(rows[0].softmax(0).max().nan_to_num(0)),
        agreement=float((rows.argmax(1) == labels).double().mean()) if fits else None,
    )


def _sum_to_one(rows: torch.Tensor) -> bool:
    return bool(((rows.sum(1) - 1).abs() < 1e-3).all())


def reading_of(seen: Sequence[Look | None]) -> Reading:
    """Where it is in doubt, a model is held to its values, which is the stricter reading."""
    looks = [it for it in seen if it]
    if not looks or len(looks) < len(seen):
        return "values"
    count = looks[0]["classes"]
    agreed = [share for it in looks if (share := it["agreement"]) is not None]
    if len(agreed) >= FEW_SAMPLES and fmean(agreed) >= max(_FITTING_LABELS, 1.5 / count):
        return "classes"
    if all(it["is_a_softmax"] for it in looks) and _is_varied(looks):
        return "classes"
    if not all(it["is_one_row"] for it in looks):
        return "values"
    if count < _MANY:
        return "classes or values" if _is_varied(looks) else "values"
    if all(it["has_unit_length"] for it in looks):
        return "embedding"
    is_decisive = fmean(it["confidence"] for it in looks) >= _DECISIVE
    is_signed = all(it["is_signed"] for it in looks)
    return "classes" if is_decisive and is_signed and _is_varied(looks) else "values"


def _is_varied(looks: list[Look]) -> bool:
    """Regret says nothing of a model that always chooses the same."""
    return len({it["choice"] for it in looks}) >= min(_FEWEST_CHOICES, looks[0]["classes"])


def budget_of(view: View, reading: Reading) -> tuple[str, ...]:
    """The gates. A call at a bound of its sizes is made up, so it is held to the floors alone."""
    if view.run not in ("", LATER) or not view.tensors[0].is_floating_point():
        return ()
    if view.kind.name == "logits" or reading == "tokens":
        return GATES_OF[reading] if view.kind.name == "logits" else ()
    if view.kind.name not in ("values", "probabilities"):
        return ()
    if view.is_first and view.part_of and reading in ("classes", "detections", "embedding"):
        return ()
    if view.is_first and reading == "classes" and view.tensors[0].numel() == 1:
        reading = "classes or values"  # regret would see only the sign of a reranker's score
    return GATES_OF[reading if view.is_first and not view.part_of else "values"]
