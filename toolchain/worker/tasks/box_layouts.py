"""The layouts of YOLO and of DETR: finding out which kind a model has, and reading it.

A `Decoding` goes into interface.json, so it says all that an app needs.
"""

from typing import Any

import torch

from toolchain.worker.core.calls import Outputs
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.models.boxes import SURE, Candidates

Decoding = dict[str, Any]

_NMS_IOU = 0.45
_LARGEST_FRACTION = 2  # of the input's size; a box may reach past its edge
_TELLING = 0.25  # a score


def yolo_decoding(answers: list[Outputs], names: int, objectness: bool | None) -> Decoding:
    """`names` is how many classes the data has, if it says."""
    name, first = next(iter(answers[0].items()))
    if first.dim() != 3 or len(first) != 1 or min(first.shape[1:]) < 5:
        raise _misfit("yolo", "a first output of [1, 4 + classes, boxes], or transposed", answers)
    fitting = [axis for axis in (1, 2) if names and first.shape[axis] - names in (4, 5)]
    axis = fitting[0] if len(fitting) == 1 else 1 if first.shape[1] <= first.shape[2] else 2
    rows = torch.cat([it[name][0].T if axis == 1 else it[name][0] for it in answers])
    if rows[:, 4:].min() < 0 or rows[:, 4:].max() > 1:
        raise _misfit("yolo", "scores from 0 to 1 after the four numbers of each box", answers)
    if objectness is None:
        objectness = rows.shape[1] == names + 5 if fitting else _has_objectness(rows[:, 4:])
    if objectness and rows.shape[1] == 5:
        raise _misfit("yolo", "a score for each class after its `objectness`", answers)
    return {
        "layout": "yolo",
        "output": name,
        "values_axis": axis,
        "boxes": "centre x, centre y, width, height",
        "box_unit": "pixels" if rows[:, :4].max() > _LARGEST_FRACTION else "fractions",
        "objectness": objectness,
        "classes": rows.shape[1] - 4 - objectness,
        "nms_iou": _NMS_IOU,
    }


def _has_objectness(scores: torch.Tensor) -> bool:
    """Classes exclude each other, but an object always has a class."""
    if scores.shape[1] == 1:
        return False
    has_a_class = scores[:, 1:].amax(1) >= _TELLING
    if (is_sure := scores[:, 0] >= SURE).any():
        return bool(has_a_class[is_sure].float().mean() > 0.5)
    return bool(has_a_class.float().mean() > _TELLING)  # and most rows show no object


def detr_decoding(answers: list[Outputs], names: int) -> Decoding:
    outputs = {name: it for name, it in answers[0].items() if it.dim() == 3 and len(it) == 1}
    fours = [name for name, it in outputs.items() if it.shape[2] == 4]
    # With three classes, the logits have four columns too.
    boxes = next((it for it in fours if all(_are_fractions(each[it]) for each in answers)), None)
    others = (
        name for name, it in outputs.items() if boxes and it.shape[1] == outputs[boxes].shape[1]
    )
    if not (logits := next((it for it in others if it != boxes), None)):
        wanted = "logits of [1, queries, classes], and boxes of [1, queries, 4] from 0 to 1"
        raise _misfit("detr", wanted, answers)
    scores = torch.cat([it[logits][0] for it in answers])
    # Where each class has a sigmoid of its own, most queries have no positive logit.
    is_softmax = bool(scores.amax(1).median() > 0)
    if names and scores.shape[1] - names in (0, 1):
        is_softmax = scores.shape[1] > names
    return {
        "layout": "detr",
        "logits_output": logits,
        "boxes_output": boxes,
        "boxes": "centre x, centre y, width, height",
        "box_unit": "fractions",
        "scores": "softmax" if is_softmax else "sigmoid",
        "classes": scores.shape[1] - is_softmax,  # its last column stands for no object
    }


def _are_fractions(values: torch.Tensor) -> bool:
    return bool(values.min() >= -0.5 and values.max() <= _LARGEST_FRACTION and values.mean() > 0)


def _misfit(layout: str, wanted: str, answers: list[Outputs]) -> RecipeMismatch:
    found = ", ".join(
        f"{name} {list(it.shape)}"
        + (f" from {it.min():.3g} to {it.max():.3g}" if it.numel() else "")
        for name, it in answers[0].items()
    )
    return RecipeMismatch(
        f"`layout: {layout}` needs {wanted}, and the model gives {found}. Choose the outputs with "
        "`model.outputs`, or read them with `decode: file.py:function` in place of the layout."
    )


def outputs_in(decoding: Decoding) -> list[str]:
    return [it for key, it in decoding.items() if key.endswith("output")]


def candidates_in(named: Outputs, decoding: Decoding) -> Candidates:
    outputs = [named[it] for it in outputs_in(decoding)]
    if decoding["layout"] == "detr":
        logits, boxes = (it[0].float() for it in outputs)
        is_softmax = decoding["scores"] == "softmax"
        return Candidates(boxes, logits.softmax(-1)[:, :-1] if is_softmax else logits.sigmoid())
    rows = outputs[0][0].float().movedim(decoding["values_axis"] - 1, -1)
    chances = rows[:, 4:5] * rows[:, 5:] if decoding["objectness"] else rows[:, 4:]
    return Candidates(rows[:, :4], chances)
