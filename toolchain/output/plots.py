"""The report's plots, as shapes and words that the template turns into SVG."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from toolchain.output.manifest import Artifact
from toolchain.protocol.results import Accuracy, Layer, SearchRecord

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 428, 10, 170  # of a picture of 440 by 210
_TICKS = 4
_MOST_DB = 80.0  # beyond this nothing is lost that matters
_FAINTEST_SHARE, _WORST_SHARE = 1e-3, 1e4


class Shape(NamedTuple):
    tag: str
    style: str
    places: dict[str, object]
    text: str = ""  # a label's own, and any other shape's tooltip


class _Axis(NamedTuple):
    low: float
    high: float
    step: float

    @property
    def ticks(self) -> list[float]:
        return [
            self.low + n * self.step for n in range(round((self.high - self.low) / self.step) + 1)
        ]

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


def _axis(values: Sequence[float], least_step: float) -> _Axis:
    rough = max(least_step, (max(values) - min(values)) / _TICKS)
    power = 10 ** math.floor(math.log10(rough))
    step = next(it * power for it in (1, 2, 5, 10) if it * power >= rough)
    low = math.floor(min(values) / step) * step
    return _Axis(low, max(low + step, math.ceil(max(values) / step) * step), step)


@dataclass
class Plot:
    title: str
    note: str
    across: _Axis
    up: _Axis
    legend: dict[str, str]  # the words for each style
    shapes: list[Shape] = field(default_factory=list)

    def x(self, value: float) -> float:
        return round(_LEFT + self.across.share(value) * (_RIGHT - _LEFT), 1)

    def y(self, value: float) -> float:
        return round(_BOTTOM - self.up.share(value) * (_BOTTOM - _TOP), 1)

    def level(self, value: float, style: str) -> None:
        ends = {"x1": _LEFT, "x2": _RIGHT, "y1": self.y(value), "y2": self.y(value)}
        self.shapes.append(Shape("line", style, {**ends}))

    def frame(self, name: str, up_words: Sequence[str]) -> None:
        for tick, words in zip(self.up.ticks, up_words, strict=True):
            self.level(tick, "grid")
            self.shapes.append(Shape("text", "end", {"x": _LEFT - 6, "y": self.y(tick) + 4}, words))
        for tick in self.across.ticks:
            self.shapes.append(
                Shape("text", "", {"x": self.x(tick), "y": _BOTTOM + 16}, f"{tick:g}")
            )
        self.shapes.append(Shape("text", "", {"x": (_LEFT + _RIGHT) / 2, "y": _BOTTOM + 34}, name))


def plots_of(artifact: Artifact) -> Iterator[Plot]:
    if artifact.search and len(artifact.search["trials"]) > 1:
        yield _trials(artifact.search)
    if accuracy := artifact.evaluation:
        if layers := accuracy.get("layer_errors"):
            yield _layers(layers)
        yield from _spread(accuracy)


def _within(value: float, low: float, high: float) -> float:
    """A manifest can come from a stranger, with any number in it."""
    return float(min(high, value) if value > low else low)


def _trials(search: SearchRecord) -> Plot:
    trials = search["trials"]
    costs = [_within(it["cost"], 0, 100) for it in trials]
    losses = [math.log10(_within(it["share"], _FAINTEST_SHARE, _WORST_SHARE)) for it in trials]
    plot = Plot(
        "Loss against cost",
        f"Each plan that was tried, on {search['held_out']} held-out calibration samples. A loss "
        "of 1 is all that the gates allow.",
        _axis([0.95, *costs, 1.05], 0.05),
        _axis([0, *losses], 1),
        {"first": "chosen", "faint": "tried", "limit": "budget"},
    )
    plot.frame(
        "estimated time, as a multiple of the first plan's", [f"{10**it:g}" for it in plot.up.ticks]
    )
    plot.level(0, "limit")
    chosen = max((n for n, it in enumerate(trials) if it["is_kept"]), default=0)
    for n in sorted(range(len(trials)), key=lambda it: it == chosen):
        places = {"cx": plot.x(costs[n]), "cy": plot.y(losses[n]), "r": 6 if n == chosen else 4}
        words = f"{trials[n]['step']}: {10 ** losses[n]:.3g}"
        plot.shapes.append(Shape("circle", "first" if n == chosen else "faint", {**places}, words))
    return plot


def _layers(layers: list[Layer]) -> Plot:
    figures = [_within(it["sqnr_db"], 0, _MOST_DB) for it in layers]
    styles = ["second" if it.get("bits", 8) > 8 else "first" for it in layers]
    words = {"first": "8-bit input", "second": "wider input"}
    plot = Plot(
        "SQNR of each layer",
        "In dB, for each quantized layer alone, fed with float values, on the worst sample.",
        _axis([0, len(layers)], 1),
        _axis([0, *figures], 1),
        {style: words[style] for style in sorted(set(styles))},
    )
    plot.frame("layers, in the model's order", [f"{it:g}" for it in plot.up.ticks])
    width = round(0.8 * (_RIGHT - _LEFT) * plot.across.share(1), 2)
    for n, (layer, figure, style) in enumerate(zip(layers, figures, styles, strict=True)):
        top = plot.y(figure)
        places = {"x": plot.x(n), "y": top, "width": width, "height": round(_BOTTOM - top, 1)}
        name = layer["module"] or layer["node"]
        plot.shapes.append(Shape("rect", style, {**places}, f"{name}: {figure:.1f} dB"))
    return plot


def _spread(accuracy: Accuracy) -> Iterator[Plot]:
    forms = {
        "first": (".pte", accuracy["pte"]),
        "second": ("quantized graph", accuracy["quantized"]),
    }
    lines = {
        style: (f"{name}, {it['samples']} samples", [_within(db, -20, _MOST_DB) for db in spread])
        for style, (name, it) in forms.items()
        if it and len(spread := it.get("spread_db", [])) > 1
    }
    if not (figures := [it for _, line in lines.values() for it in line]):
        return
    plot = Plot(
        "Spread over the samples",
        f"The SQNR of each sample's worst output, in dB, up to {_MOST_DB:g}.",
        _Axis(0, 100, 25),
        _axis(figures, 1),
        {style: words for style, (words, _) in lines.items()},
    )
    plot.frame("percent of the samples, from the worst", [f"{it:g}" for it in plot.up.ticks])
    for style, (_, line) in reversed(lines.items()):
        points = (f"{plot.x(100 * n / (len(line) - 1))},{plot.y(it)}" for n, it in enumerate(line))
        plot.shapes.append(Shape("polyline", style, {"points": " ".join(points)}))
    yield plot
