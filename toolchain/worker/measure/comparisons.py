"""The float model, the quantized graph and the file against each other, over all samples."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import torch

from toolchain.protocol.jobs import Slice
from toolchain.protocol.results import Comparison, Scores
from toolchain.worker.graph.output_kinds import OutputKind
from toolchain.worker.measure import metrics
from toolchain.worker.measure.closeness import SQNR_LIMIT, Tally
from toolchain.worker.measure.metrics import Outputs, Score
from toolchain.worker.measure.slices import slices_of

Form = Literal["float", "quantized", "pte"]
Pair = Literal["quantized", "pte", "lowering"]
# The reference, and what is judged against it.
_PAIRS: dict[Pair, tuple[Form, Form]] = {
    "quantized": ("float", "quantized"),
    "pte": ("float", "pte"),
    "lowering": ("quantized", "pte"),
}


class Comparisons:
    """The file may have answered only the first samples."""

    def __init__(
        self,
        kinds: Mapping[str, OutputKind],
        slices: dict[str, Slice],
        declared: Mapping[str, str] | None = None,
    ) -> None:
        """`declared` has the recipe's name for each output of a method that `sizes` made."""
        self._kinds, self._slices, self._declared = kinds, slices, declared or {}
        self._tallies: dict[Pair, dict[str, Tally]] = {}
        self._scores: dict[Form, list[Score]] = {}
        self._sample_db: dict[Pair, list[float]] = {}

    def add(self, outputs: Mapping[Form, list[Outputs]], scores: Mapping[Form, Score]) -> None:
        """`outputs` has an entry for each of one sample's calls."""
        for form, score in scores.items():
            self._scores.setdefault(form, []).append(score)
        named = {form: self._by_name(calls) for form, calls in outputs.items()}
        for pair, (reference, actual) in _PAIRS.items():
            if reference in named and actual in named:
                tallies, figures = self._tallies.setdefault(pair, {}), {}
                for name, wanted in named[reference].items():
                    if name not in tallies:
                        kind = self._kinds.get(name) or self._kinds[name.rpartition("[")[0]]
                        tallies[name] = Tally(kind)
                    figures[name] = tallies[name].add(wanted, named[actual][name])
                self._sample_db.setdefault(pair, []).append(_least(figures, tallies))

    def _by_name(self, calls: list[Outputs]) -> dict[str, list[torch.Tensor]]:
        grouped: dict[str, list[torch.Tensor]] = {}
        for outputs in (*calls, *self._parts(calls)):
            for name, tensor in outputs.items():
                grouped.setdefault(name, []).append(tensor)
        return grouped

    def _parts(self, calls: list[Outputs]) -> Iterator[Outputs]:
        for name, part in self._slices.items():
            source = part["output"] or next(iter(self._kinds))
            source = self._declared.get(source, source)
            known = [it for it in self._kinds if self._declared.get(it, it) == source]
            if not known:  # this names the outputs that there are
                slices_of({key: it for call in calls for key, it in call.items()}, {name: part})
            for outputs in calls:
                for output in (it for it in known if it in outputs):
                    yield slices_of(outputs, {name: {**part, "output": output}})

    def scores(self, form: Form, first: int | None = None) -> Scores:
        every = self._scores[form][:first]
        scored = [it for it in every if it and "unlisted" not in it]
        return Scores(samples=len(every), scored_samples=len(scored), metrics=metrics.total(scored))

    def noted(self, key: str) -> list[Any]:
        """What scoring the float model noted besides its metrics."""
        return [item for score in self._scores["float"] for item in score.get(key, [])]

    def comparison(self, pair: Pair) -> Comparison | None:
        if not (tallies := self._tallies.get(pair)):
            return None
        (reference, actual), count = _PAIRS[pair], len(self._sample_db[pair])
        outputs = {name: tally.summary() for name, tally in tallies.items()}
        for name, file in tallies.items() if pair == "pte" and "quantized" in self._tallies else ():
            graph = self._tallies["quantized"][name]
            outputs[name]["graph_db"] = graph.pooled_db(len(file))
            outputs[name]["graph_other_decisions"] = graph.other_decisions(len(file))
        return {
            **self.scores(actual),
            "reference_metrics": self.scores(reference, count)["metrics"],
            "sqnr_db": _least({name: it["sqnr_db"] for name, it in outputs.items()}, tallies),
            "outputs": outputs,
        }

    def worst_first(self) -> list[tuple[int, float]]:
        """Each sample's position and SQNR: the file's, or without one the quantized graph's."""
        figures = self._sample_db.get("pte") or self._sample_db.get("quantized") or []
        return sorted(enumerate(figures), key=lambda entry: entry[1])


def _least(figures: Mapping[str, float], tallies: Mapping[str, Tally]) -> float:
    """The SQNR of ids says nothing, so it shows only where there is no other."""
    of_values = [it for name, it in figures.items() if tallies[name].is_of_values]
    return min(of_values or figures.values(), default=SQNR_LIMIT)
