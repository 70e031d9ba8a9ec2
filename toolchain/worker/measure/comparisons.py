"""The user's module, the quantized graph and the file against each other, over many samples."""

from collections.abc import Iterator, Mapping
from statistics import median, mode
from typing import Any, Literal, NamedTuple

from toolchain.protocol.results import Closeness, Comparison, ReferenceResult
from toolchain.worker.measure.closeness import SQNR_LIMIT, Tally
from toolchain.worker.measure.peaks import Peaks
from toolchain.worker.measure.rarity import Usual
from toolchain.worker.measure.readings import budget_of
from toolchain.worker.measure.views import View
from toolchain.worker.metrics.base import Metric
from toolchain.worker.metrics.boxes import Agreement
from toolchain.worker.metrics.regret import Regret, regret_of
from toolchain.worker.metrics.totals import Score, Totals

Form = Literal["float", "quantized", "pte"]
Pair = Literal["quantized", "pte", "lowering"]
_POINTS_OF_A_SPREAD = 21
# The reference, and what is judged against it.
_PAIRS: dict[Pair, tuple[Form, Form]] = {
    "quantized": ("float", "quantized"),
    "pte": ("float", "pte"),
    "lowering": ("quantized", "pte"),
}


class Scored(NamedTuple):
    """One form of the model on one sample. Regret and drift are against the module."""

    score: Score = ({}, {})
    regret: list[float] | None = None
    driven_db: float | None = None
    classes: int | None = None
    lacks_a_result: bool = False
    agreement: Any = None  # what that metric observed of a detector
    strays: int = 0  # the confident detections that only this form or the module has


class _Output(NamedTuple):
    view: View  # without its tensors
    tally: Tally
    peaks: Peaks
    budget: tuple[str, ...]
    regrets: list[list[float]]  # each sample's sum and count


class Comparisons:
    def __init__(
        self, reference: ReferenceResult, metrics: Mapping[str, Metric], chosen: str | None
    ) -> None:
        self._metrics, self._chosen, self._reading = metrics, chosen, reference["reading"]
        self._usual = {name: Usual(*it) for name, it in reference["usual"].items()}
        self._least: dict[Pair, list[float]] = {}
        self._outputs: dict[Pair, dict[str, _Output]] = {}
        self._scored: dict[Form, list[Scored]] = {}
        self._totals: dict[tuple[Form, int], Totals] = {}

    def add(
        self, views: Mapping[Form, dict[str, View]], scored: Mapping[Form, Scored]
    ) -> dict[Pair, float]:
        """Gives the sample's least SQNR."""
        for form, each in scored.items():
            self._scored.setdefault(form, []).append(each)
        least = {}
        for pair, wanted, got in _pairs(views):
            outputs, figures = self._outputs.setdefault(pair, {}), {}
            for name, view in wanted.items():
                if name not in outputs:
                    outputs[name] = self._output(name, view, pair)
                if "max_regret" in outputs[name].budget:
                    calls = filter(None, map(regret_of, view.tensors, got[name].tensors))
                    outputs[name].regrets.append([*map(sum, zip([0, 0], *calls, strict=True))])
                figures[name] = outputs[name].tally.add(view.tensors, got[name].tensors)
            least[pair] = _least(figures, outputs)
            self._least.setdefault(pair, []).append(least[pair])
        self.add_peaks(views)
        return least

    def _output(self, name: str, view: View, pair: Pair) -> _Output:
        peaks = Peaks(self._usual.get(name), view.kind.name == "probabilities")
        budget = budget_of(view, self._reading) if _PAIRS[pair][0] == "float" else ()
        return _Output(view._replace(tensors=[]), Tally(view.kind), peaks, budget, [])

    def add_peaks(self, views: Mapping[Form, dict[str, View]]) -> None:
        """A sample that was picked for its peaks would bias any other figure."""
        for pair, wanted, got in _pairs(views):
            for name, output in self._outputs[pair].items():
                if name in wanted and output.tally.is_of_values:
                    for tensors in zip(wanted[name].tensors, got[name].tensors, strict=True):
                        output.peaks.add(*tensors)

    def totals(self, form: Form, most: int | None = None) -> Totals:
        rows = [it.score for it in self._scored[form][:most]]
        if (key := (form, len(rows))) not in self._totals:
            self._totals[key] = Totals(self._metrics, rows, self._chosen)
        return self._totals[key]

    @property
    def classes(self) -> int | None:
        return mode(it.classes for it in self._scored["float"])

    @property
    def lacks_results(self) -> bool:
        return all(it.lacks_a_result for it in self._scored["float"])

    def comparison(self, pair: Pair) -> Comparison | None:
        if not (outputs := self._outputs.get(pair)):
            return None
        reference, actual = _PAIRS[pair]
        figures = {name: _summary(it) for name, it in outputs.items()}
        for name, graph in self._outputs.get("quantized", {}).items() if pair == "pte" else ():
            figures[name]["graph_db"] = graph.tally.pooled_db
            figures[name]["graph_other_decisions"] = graph.tally.other_decisions
        totals, before = (self.totals(it, len(self._least[pair])) for it in (actual, reference))
        result = Comparison(
            **totals.scores(),  # type: ignore[typeddict-item]
            reference_metrics=before.figures,
            sqnr_db=_least({name: it["sqnr_db"] for name, it in figures.items()}, outputs),
            outputs=figures,
            spread_db=_spread(self._least[pair]),
        )
        if drop := totals.interval_of_the_drop(before):
            result["drop_interval"] = drop
        against_the_module = self._scored[actual] if reference == "float" else []
        if regrets := [it.regret for it in against_the_module if it.regret]:
            seen = (regret := Regret()).gathered(regrets)
            result["regret"] = round(regret.result(seen), 4)
            result["is_of_classes"] = bool(self.classes)
            if interval := regret.interval(seen):
                result["regret_interval"] = interval
        if photos := [it.agreement for it in against_the_module if it.agreement]:
            seen = (agreement := Agreement()).gathered(photos)
            if seen.boxes:
                result["agreement"] = round(agreement.result(seen), 4)
                result["detections"] = seen.boxes
            if interval := agreement.interval(seen):
                result["agreement_interval"] = interval
        if driven := [it.driven_db for it in against_the_module if it.driven_db is not None]:
            result["driven_db"] = round(median(driven), 2)
        return result


def _pairs(
    views: Mapping[Form, dict[str, View]],
) -> Iterator[tuple[Pair, dict[str, View], dict[str, View]]]:
    for pair, (reference, actual) in _PAIRS.items():
        if reference in views and actual in views:
            yield pair, views[reference], views[actual]


def _summary(output: _Output) -> Closeness:
    summary = output.tally.summary()
    if output.view.run:
        summary["run"] = output.view.run
    if output.view.part_of:
        summary["part_of"] = output.view.part_of
    if budget := [
        it for it in output.budget if it != "min_sqnr_db" or not output.tally.is_beneath_notice
    ]:
        summary["budget"] = budget
    if output.regrets:
        sums, count = [it[0] for it in output.regrets], max(1, sum(it[1] for it in output.regrets))
        summary["regret"] = round(sum(sums) / count, 4)
        summary["worst_regret"] = round(max(sums) / count, 4)
    if output.peaks.count:
        summary["peaks"], summary["lost_peaks"] = output.peaks.count, output.peaks.lost
    return summary


def _spread(figures: list[float]) -> list[float]:
    ranked, steps = sorted(figures), min(len(figures), _POINTS_OF_A_SPREAD) - 1
    return [round(ranked[it * (len(ranked) - 1) // max(1, steps)], 1) for it in range(steps + 1)]


def _least(figures: Mapping[str, float], outputs: Mapping[str, _Output]) -> float:
    """The SQNR of ids says nothing, so it shows only where there is no other."""
    of_values = [it for name, it in figures.items() if outputs[name].tally.is_of_values]
    return min(of_values or figures.values(), default=SQNR_LIMIT)
