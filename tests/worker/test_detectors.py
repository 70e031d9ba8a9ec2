"""Reading a detector's outputs, and scoring them: against pycocotools where it has an answer."""

import numpy
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.worker.data_helpers import real_data
from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.data.detection import Detection
from toolchain.worker.data.placement import WholePhoto
from toolchain.worker.graph.output_kinds import OutputKind
from toolchain.worker.measure.views import View
from toolchain.worker.metrics.base import Answer, Unfit
from toolchain.worker.metrics.boxes import Agreement, MeanPrecision, MeanPrecision50, strays
from toolchain.worker.metrics.coco import Evaluated
from toolchain.worker.models.task import About
from toolchain.worker.passes.accuracy.yardstick import Yardstick
from toolchain.worker.tasks.detecting import Detecting

INPUTS, NAMES = (torch.zeros(1, 3, 100, 200),), ["a", "b", "c"]
GIVEN = Detecting(None, About(decode=lambda *outputs: outputs))
FOUND = [[40.0, 30, 60, 70], [100, 0, 200, 50]], [0.9, 0.6], [2, 0]
CENTRED = torch.tensor([[50.0, 50, 20, 40], [150, 25, 100, 50]])


def settled(outputs, **about):
    task = Detecting(None, About(**about))
    task.read = task.settled([], iter([outputs]))
    return task


def yolo_rows(objectness):
    """The first box comes twice, and the second of those is to be suppressed."""
    rows = torch.cat([torch.full((40, 4), 9.0), torch.full((40, 3), 0.3 * objectness)], 1)
    rows[:3, :4], rows[:3, 4:] = CENTRED[[0, 1, 0]], 0
    strength = torch.tensor([0.9, 0.6, 0.8])
    rows[[0, 1, 2], [6, 4, 6]] = 1 if objectness else strength
    any_object = torch.nn.functional.pad(strength, (0, 37))[:, None]
    return torch.cat([rows[:, :4], any_object, rows[:, 4:]], 1)[None] if objectness else rows[None]


def assert_found(task, outputs):
    for got, wanted in zip(task.detections(outputs, INPUTS).at_least(0.25), FOUND, strict=True):
        torch.testing.assert_close(got, torch.tensor(wanted), atol=2e-3, rtol=0)


@pytest.mark.parametrize("labels", [None, NAMES])
@pytest.mark.parametrize("in_fractions", [False, True])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("objectness", [False, True])
def test_each_kind_of_yolo(objectness, is_transposed, in_fractions, labels):
    rows = yolo_rows(objectness)
    if in_fractions:
        rows[..., :4] /= torch.tensor([200, 100, 200, 100])
    outputs = {"0": rows.mT if is_transposed else rows}
    assert_found(task := settled(outputs, layout="yolo", labels=labels), outputs)
    assert (task.read["decoding"]["objectness"], task.labels) == (objectness, labels)


@pytest.mark.parametrize("labels", [None, NAMES])
@pytest.mark.parametrize("is_softmax", [False, True])
def test_each_kind_of_detr(is_softmax, labels):
    chances, boxes = torch.full((9, 3), 1e-5), torch.full((9, 4), 0.1)
    chances[[0, 1], [2, 0]], boxes[:2] = (
        torch.tensor([0.9, 0.6]),
        CENTRED / torch.tensor([200, 100] * 2),
    )
    whole = torch.cat([chances, 1 - chances.sum(1, keepdim=True)], 1).log() + 5
    outputs = {"0": (whole if is_softmax else chances.logit())[None], "1": boxes[None]}
    assert_found(settled(outputs, layout="detr", labels=labels), outputs)


@pytest.mark.parametrize(
    "form", [tuple, lambda it: [dict(zip(("boxes", "scores", "labels"), it, strict=True))]]
)
def test_the_users_decode(form):
    outputs = {"0": torch.tensor(FOUND[0])[None], "1": torch.tensor(FOUND[1])}
    assert_found(
        settled(outputs, decode=lambda boxes, scores: form((boxes, scores, [2, 0]))), outputs
    )


@pytest.mark.parametrize(
    ("about", "output", "message"),
    [
        ({"layout": "yolo"}, torch.ones(1, 300, 6) * 7, "scores from 0 to 1"),
        ({"layout": "yolo"}, torch.ones(1, 10), r"gives 0 \[1, 10\]"),
        ({"layout": "detr"}, torch.ones(1, 9, 5), "and boxes of"),
        ({"decode": lambda it: it}, torch.ones(1, 9, 5), "It has to return boxes"),
    ],
)
def test_outputs_of_another_layout_are_refused(about, output, message):
    with pytest.raises(RecipeMismatch, match=message):
        settled({"0": output}, **about)


def test_a_model_may_know_the_classes_by_their_ids():
    def task(classes):
        outputs = {"0": torch.ones(1, 5, classes + 1), "1": torch.ones(1, 5, 4) / 2}
        return settled(outputs, layout="detr", labels=NAMES, label_ids=[1, 4, 7])

    assert task(3).classes_of(torch.tensor([2, 0])).tolist() == [2, 0]
    assert task(8).classes_of(torch.tensor([2, 0])).tolist() == [7, 1] and task(8).labels[4] == "b"
    result, label = (
        (torch.ones(1, 5, 81), torch.ones(1, 5, 4) / 2),
        {"boxes": [[0, 0, 1, 1]], "labels": [0]},
    )
    with pytest.raises(Unfit, match=r"data\.args\.classes"):
        MeanPrecision().observe(Answer(result, label, result, task(80), INPUTS))


@pytest.mark.parametrize("fit", ["stretch", "letterbox"])
def test_map_is_what_pycocotools_gives_in_the_photos_own_pixels(fit):
    torch.manual_seed(0)
    data = Detection(real_data("coco"), size=[96, 128], normalize="none", fit=fit)
    truth = COCO(real_data("coco/annotations/instances_val2017.json"))
    images, answers, results = {it["file_name"]: it for it in truth.imgs.values()}, [], []
    for index in range(len(data)):
        image, label = images[data.sample_id(index).rpartition("/")[2]], data[index][1]
        placement = WholePhoto([96, 128], "none", fit).placement((image["width"], image["height"]))
        start, end = label["boxes"].repeat(2, 1).chunk(2, 1)
        start, end = (it + (end - start) * torch.randn(it.shape) * 0.08 for it in (start, end))
        boxes, scores = placement.into_the_photo(torch.cat([start, end], 1)), torch.rand(len(start))
        classes = label["labels"].repeat(2).where(torch.rand(len(start)) < 0.8, 0)
        answers.append(
            Answer((placement.into_the_input(boxes), scores, classes), label, None, GIVEN)
        )
        results += [
            {"image_id": image["id"], "category_id": data.ids_of_the_labels[kind], "score": score}
            | {"bbox": [x, y, right - x, bottom - y]}
            for (x, y, right, bottom), score, kind in zip(
                boxes.tolist(), scores.tolist(), classes, strict=True
            )
        ]
    theirs = COCOeval(truth, truth.loadRes(results), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    for metric, wanted in zip(
        (MeanPrecision(), MeanPrecision50()), 100 * theirs.stats, strict=False
    ):
        seen = metric.gathered([*map(metric.observe, answers)])
        low, high = metric.interval(seen)
        assert metric.result(seen) == pytest.approx(wanted, abs=1e-6) and 20 < low < high < 95


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(st.integers(0, 2**32), st.booleans())
def test_a_resampling_is_what_pycocotools_gives_for_those_photos(seed, pools):
    chance = numpy.random.default_rng(seed)

    def rows(most, last):
        sides = (
            [*chance.random(2) * 2, *chance.random(2) + 5] for _ in range(chance.integers(most))
        )
        return [[*it, chance.integers(3), last()] for it in sides]

    photos = [
        {"truth": rows(5, lambda: chance.random() < 0.2), "found": rows(8, chance.random)}
        for _ in range(7)
    ]
    drawn = chance.integers(7, size=7)
    wanted = Evaluated([photos[it] for it in drawn], None, pools=pools).figure
    (got,) = Evaluated(photos, None, pools=pools).weighted(numpy.bincount(drawn, minlength=7)[None])
    # COCO's steps of recall are floats, of which a few lie just past the exact fraction.
    assert got == pytest.approx(wanted, abs=0.2, nan_ok=True)


@pytest.mark.parametrize(
    ("boxes", "scores", "classes", "wanted", "stray"),
    [
        (*FOUND, 100, 0),
        (FOUND[0], [0.8, 0.4], FOUND[2], 100, 0),
        (FOUND[0], [0.09, 0.06], FOUND[2], 0, 2),
        (FOUND[0], FOUND[1], [2, 1], 50.5, 2),
        ([[50, 30, 70, 70], FOUND[0][1]], *FOUND[1:], 25.2, 2),
        ([*FOUND[0], [0, 0, 9, 9]], [0.9, 0.6, 0.99], [2, 0, 1], 66.7, 1),
    ],
)
def test_agreement(boxes, scores, classes, wanted, stray):
    got, own = ([*map(torch.tensor, it)] for it in ((boxes, scores, classes), FOUND))
    answer, metric = Answer(got, None, own, GIVEN), Agreement()
    assert metric.result(metric.gathered([metric.observe(answer)])) == pytest.approx(
        wanted, abs=0.1
    )
    assert strays(answer) == stray


def test_the_search_minds_the_objects_and_not_the_background():
    def views(rows):
        return {"0": View(OutputKind("values"), [rows], is_first=True)}

    def share(place, change):
        (moved := rows.clone())[(0, *place)] += change
        return float(
            dict(yardstick.errors(views(rows), views(moved)))["min_agreement"].square().sum()
        )

    rows = yolo_rows(objectness=False)
    yardstick = Yardstick([views(rows)], "detections", {}, settled({"0": rows}, layout="yolo"))
    assert share((9, 0), 50) == share((9, 5), 0.01) == 0
    assert 0 < 1000 * share((0, 0), 0.2) < share((0, 0), 15)
    assert min(share((1, 4), -0.5), share((9, 5), 0.9)) > 1
