"""Puts each task's result into lines for a person, and into values for a program."""

from collections.abc import Callable
from statistics import fmean
from typing import Any, NamedTuple

import torch
from PIL import Image, ImageColor

from toolchain.catalog.tasks import least_score_shown
from toolchain.worker.answering.preparing import Prepared
from toolchain.worker.core.calls import dtype_of
from toolchain.worker.core.trees import leaves
from toolchain.worker.measure.pictures import ORANGE, draw_boxes
from toolchain.worker.metrics.entities import entities_in, tag_names
from toolchain.worker.metrics.regret import are_chances, classes_in
from toolchain.worker.metrics.spans import characters_of
from toolchain.worker.models.task import Task, first_tensor

_MOST_CLASSES, _MOST_NUMBERS = 5, 8


class Worded(NamedTuple):
    lines: list[str]
    values: dict[str, Any]
    picture: Image.Image | None = None


def worded(name: str, task: Task, result: Any, given: Prepared) -> Worded:
    if (text := task.text_of(result)) is not None:
        return Worded([text], {"text": text})
    if not name and given.photo:  # only its look can tell
        scores = first_tensor(result)
        is_a_map = scores is not None and scores.dim() == 4 and scores.shape[1] > 4
        name = (
            "image-classification" if classes_in(result, None) else "image-segmentation" * is_a_map
        )
    needs_offsets = name in ("token-classification", "question-answering")
    way = _numbers if needs_offsets and not given.offsets else _WAYS.get(name, _numbers)
    return way(task, result, given)


def _name(task: Task, index: int) -> str:
    return task.labels[index] if task.labels and index < len(task.labels) else f"class {index}"


def _classes(task: Task, result: Any, given: Prepared) -> Worded:
    if task.score_of(result) is not None:
        return _score(task, result, given)
    scores = torch.as_tensor(first_tensor(result)).flatten().double()
    chances = scores if are_chances(scores) else scores.softmax(0)
    best = [
        {"label": _name(task, it), "class": it, "score": float(chances[it])}
        for it in chances.argsort(descending=True, stable=True)[:_MOST_CLASSES].tolist()
    ]
    return Worded([f"{it['score']:6.1%}  {it['label']}" for it in best], {"labels": best})


def _score(task: Task, result: Any, given: Prepared) -> Worded:
    return Worded([f"score {(score := task.score_of(result)):.4g}"], {"score": score})


def _entities(task: Task, result: Any, given: Prepared) -> Worded:
    """A word has the tag of its first token."""
    scores, classes = torch.as_tensor(first_tensor(result))[0].softmax(-1).max(-1)
    names, text = tag_names(task.labels, torch.as_tensor(first_tensor(result)).shape[2]), given.text
    words: list[tuple[int, int, int]] = []  # the first token, and the characters
    for token, (start, end) in (
        (at, it) for at, it in enumerate(given.offsets) if it and it[0] < it[1]
    ):
        if (
            words
            and words[-1][2] >= start
            and all(map(_is_within_a_word, text[max(0, start - 1) : start + 1]))
        ):
            words[-1] = (*words[-1][:2], end)
        else:
            words.append((token, start, end))
    found = [
        {
            "label": kind,
            "text": text[words[first][1] : words[last][2]],
            "start": words[first][1],
            "end": words[last][2],
            "score": fmean(float(scores[it[0]]) for it in words[first : last + 1]),
        }
        for kind, first, last in entities_in([names[classes[it[0]]] for it in words])
    ]
    lines = [f"{it['score']:6.1%}  {it['label']}  {it['text']}" for it in found]
    return Worded(lines or ["no entity"], {"entities": found})


def _is_within_a_word(character: str) -> bool:
    """In a script without spaces, each token stands alone."""
    return character.isdigit() or character.lower() != character.upper()


def _answer(task: Task, result: Any, given: Prepared) -> Worded:
    start, end, score = characters_of(result, given.offsets)
    values = {"answer": given.text[start:end], "start": start, "end": end, "score": score}
    return Worded([f"{score:6.1%}  {values['answer']}"], values)


def _boxes(task: Task, result: Any, given: Prepared) -> Worded:
    found = task.detections(result, given.inputs)
    assert found
    found = found.at_least(least_score_shown(task.about.layout))
    boxes = given.placement.into_the_photo(found.boxes) if given.placement else found.boxes
    rows = [
        {
            "label": _name(task, kind),
            "class": kind,
            "score": score,
            "box": [round(it, 1) for it in box],
        }
        for box, score, kind in zip(
            boxes.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True
        )
    ]
    if picture := given.photo and given.photo.copy():
        names = [f"{it['label']} {it['score']:.0%}" for it in rows]
        draw_boxes(picture, boxes.tolist(), ORANGE, max(2, max(picture.size) // 320), names)
    lines = [f"{it['score']:6.1%}  {it['label']}  {[*map(round, it['box'])]}" for it in rows]
    return Worded(lines or ["nothing found"], {"detections": rows}, picture)


def _regions(task: Task, result: Any, given: Prepared) -> Worded:
    scores = torch.as_tensor(first_tensor(result)).float()
    ids = (
        (scores[0, 0] > 0.5 * are_chances(scores)).long()
        if scores.shape[1] == 1
        else scores[0].argmax(0)
    )
    shares = ids.flatten().bincount() / ids.numel()
    rows = [
        {"label": _name(task, it), "class": it, "share": float(shares[it])}
        for it in shares.argsort(descending=True, stable=True).tolist()
        if shares[it]
    ]
    picture = None
    if photo := given.photo:  # by the golden angle, neighbouring classes get unlike hues
        colours = [
            ImageColor.getrgb(f"hsl({it * 137 % 360}, 90%, 50%)") for it in range(len(shares))
        ]
        mask = Image.fromarray(torch.tensor(colours, dtype=torch.uint8)[ids].numpy())
        picture = Image.blend(photo, mask.resize(photo.size, Image.Resampling.NEAREST), 0.5)
    lines = [f"{it['share']:6.1%}  {it['label']}" for it in rows]
    return Worded(lines, {"regions": rows}, picture)


def _numbers(task: Task, result: Any, given: Prepared) -> Worded:
    lines, values = [], {}
    for name, it in leaves(result):
        values[name] = it.tolist() if isinstance(it, torch.Tensor) else it
        if isinstance(it, torch.Tensor):
            first = " ".join(f"{float(each):.4g}" for each in it.flatten()[:_MOST_NUMBERS])
            it = f"{dtype_of(it)}{list(it.shape)} {first}{' ...' * (it.numel() > _MOST_NUMBERS)}"
        lines.append(f"{name}: {it}")
    return Worded(lines, {"outputs": values})


_WAYS: dict[str, Callable[[Task, Any, Prepared], Worded]] = {
    "image-classification": _classes,
    "image-segmentation": _regions,
    "object-detection": _boxes,
    "question-answering": _answer,
    "text-classification": _classes,
    "text-ranking": _score,
    "token-classification": _entities,
}
