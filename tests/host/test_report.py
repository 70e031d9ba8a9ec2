import functools
import itertools
from html.parser import HTMLParser

import jinja2
import pytest
from pydantic import ValidationError

from tests.host.records import JPEG, artifact, evaluation, manifest, places, replaced
from toolchain.output.manifest import Manifest
from toolchain.output.report import render_report

MARKUP = "\"'><script src=//example.org>{{ 7 * 7 }}</script>"
RUNG = {"precision": "8a8w", "status": "gate-failed", "bytes": 2000, "sqnr_db": 3.0}
FAILED = {"status": "gate-failed", "gates": [{"gate": "g", "passed": False, "detail": "too low"}]}


class Page(HTMLParser):
    def __init__(self, described):
        super().__init__()
        self.tags, self.rows, self.words, self.row = [], [], [], []
        self.feed(render_report(described).encode().decode())
        self.text = " ".join(self.words)
        self.verdict = self.text.partition("Target Result")[0]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.row = []

    def handle_endtag(self, tag):
        if tag == "tr":
            self.rows.append(" | ".join(self.row))

    def handle_data(self, data):
        if data.strip() and self.lasttag != "style":
            self.words.append(data.strip())
            self.row.append(data.strip())

    def attributes(self, tag):
        return [attributes for name, attributes in self.tags if name == tag]


@pytest.fixture(scope="module", autouse=True)
def compiled_once():
    """These tests render hundreds of pages."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jinja2.Environment, "compile", functools.cache(jinja2.Environment.compile))
        patch.setattr(jinja2, "Environment", functools.cache(jinja2.Environment))
        yield


def test_every_figure_is_in_its_row_with_its_sample_count():
    page = Page(manifest(artifact(rungs=[RUNG | {"problems": ["too low"]}])))
    assert "net passed 1 of 1 file passed." in page.verdict
    judged = "27.0 dB | 21.0 dB | 9.0 dB | 0.999000 | 1 of 8 | 2 | 3"
    expected = [
        "cpu | net-cpu.pte | passed | int8 | xnnpack, auto | 12% | 20 B | 25% | 1 | 28.0 dB"
        " | 8 samples",
        "max_size | passed | small",
        "min_partitions | floor | passed | 1 delegated",
        f"Quantized graph against float | logits | 30.0 dB | {judged} | 40",
        f".pte against float | logits | 28.0 dB | {judged} | 8",
        f".pte against quantized graph | logits | 35.0 dB | {judged} | 8",
        "Float model | top1 | 81% | — | 39",
        ".pte against float | top1 | 75% | 80% | 7",
        "8a8w | failed | 2.0 kB | 3.0 dB | too low",
        "bias | stem | conv2d | 5 clip",
        "Partition 1: XnnpackBackend | 1.5 kB | 1,500",
        "Weights outside the partitions | 2.5 MB | 2,500,000",
        "aten.topk | head | no such op | 2",
        "stem.conv | conv2d_1 | conv2d | 11.5 dB",
    ]
    assert [row for row in page.rows if row in expected] == expected
    assert "23.5 dB cat.jpg" in page.text


def test_the_page_loads_nothing_but_its_own_pictures():
    page = Page(manifest())
    loaded = [it[key] for _, it in page.tags for key in ("src", "href") if key in it]
    assert loaded == [f"data:image/jpeg;base64,{JPEG}"]
    assert not any(it in render_report(manifest()) for it in ("<script", "url(", "@import"))


@pytest.mark.parametrize("step", ["quantization", "lowering"])
def test_the_verdict_names_the_step_the_gate_and_the_error(step):
    nothing = dict.fromkeys(
        [
            "bytes",
            "sha256",
            "partitions",
            "wide_share",
            "float_weights",
            "sqnr_db",
            "evaluation",
            "pte",
        ]
    )
    nothing["wide_share"] = None
    broken = artifact("npu", status="error", error="TypeError: no", gates=[], **nothing)
    page = Page(manifest(artifact(lost_in=step, **FAILED), broken, artifact("fine")))
    assert "net failed 1 of 3 files passed. Nothing was shipped." in page.verdict
    assert f"cpu Accuracy was lost in {step}" in page.verdict
    assert "g: too low npu TypeError: no" in page.verdict
    assert "npu | net-npu.pte | error | int8 | xnnpack | — | — | — | — | not run" in page.rows


@pytest.mark.parametrize(
    ("described", "statement"),
    [
        (manifest(artifact(evaluation=None), evaluation={"waived": True}), "waives evaluation"),
        (manifest(artifact(evaluation=None)), "Not run: this file was not evaluated."),
        (manifest(evaluation={"floor_samples": ["a", "b"]}), "2 calibration samples stood in"),
        (manifest(all_targets=["cpu", "npu"]), "Not part of this build: npu."),
        (
            manifest(artifact(evaluation=evaluation(pte=None, lowering=None, not_run="no AVX"))),
            "The .pte was not run: no AVX",
        ),
        (
            manifest(artifact(evaluation=evaluation(quantized=None, lowering=None, layers=[]))),
            "no quantized graph",
        ),
    ],
)
def test_what_was_not_measured_is_stated(described, statement):
    assert statement in Page(described).text
    assert statement not in Page(manifest()).text


def test_among_many_targets_only_the_failed_start_unfolded():
    page = Page(manifest(*(artifact(f"t{n}") for n in range(30)), artifact(**FAILED)))
    targets = [it for it in page.attributes("details") if "class" not in it]
    assert ["open" in it for it in targets] == [False] * 30 + [True]


@pytest.mark.parametrize("picture", [None, "", f'{JPEG}" onerror="x', "PHN2Zz4="])
def test_a_sample_without_a_jpeg_is_listed_without_a_picture(picture):
    samples = [{"id": "cat.jpg", "sqnr_db": 1.0, "picture": picture}]
    page = Page(manifest(artifact(evaluation=evaluation(worst_samples=samples))))
    assert not page.attributes("img")
    assert "1.0 dB cat.jpg" in page.text


def test_a_name_is_shown_as_it_was_written():
    figures = evaluation(worst_samples=[{"id": "caf\udce9.jpg", "sqnr_db": 1.0, "picture": None}])
    figures["pte"]["outputs"] = {MARKUP: figures["pte"]["outputs"]["logits"]}
    page = Page(manifest(artifact(error=f"at {MARKUP}", status="error", evaluation=figures)))
    assert {MARKUP, f"at {MARKUP}", "caf\\udce9.jpg"} <= set(page.words)


def trial(step, share, cost, is_kept):
    return {"step": step, "share": share, "cost": cost, "wide_share": 0, "is_kept": is_kept}


TRIALS = [
    trial("start", 10, 1, True),
    trial("mixing", 0.1, 2, False),
    trial("mixing", 1, 1.5, True),
]
SEARCH = {"aim": 0.6, "fitted": 4, "held_out": 4, "trials": TRIALS}


def test_the_chosen_plan_is_drawn_where_its_figures_put_it():
    page = Page(manifest(artifact(search=SEARCH)))
    first, dearest, chosen = page.attributes("circle")
    assert [it["class"] for it in (first, dearest, chosen)] == ["faint", "faint", "first"]
    (budget,) = (it for it in page.attributes("line") if it["class"] == "limit")
    assert chosen["cy"] == budget["y1"] and float(first["cy"]) < float(dearest["cy"])
    for axis in ("cx", "cy"):
        middle = (float(first[axis]) + float(dearest[axis])) / 2
        assert float(chosen[axis]) == pytest.approx(middle, abs=0.1)


def test_any_value_in_any_field_is_refused_or_renders_as_text():
    rich = artifact(rungs=[RUNG | {"problems": ["p"]}], unused_weights=["w"], **FAILED)
    rich["search"] = SEARCH
    values, rendered = manifest(rich).model_dump(), 0
    strange = [MARKUP, None, [MARKUP], {MARKUP: MARKUP}, 10**400, float("nan")]
    for path, value in itertools.product(places(values), strange):
        try:
            described = Manifest(**replaced(values, path, value))
        except ValidationError:
            continue
        assert "<script" not in render_report(described), path
        rendered += 1
    assert rendered > 100
