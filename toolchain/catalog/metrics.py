"""Each metric's name, unit and direction."""

from dataclasses import dataclass

_WORKER = "toolchain.worker.metrics"


@dataclass(frozen=True)
class Metric:
    name: str
    worker: str  # its class, as module:name
    unit: str = "%"
    higher_is_better: bool = True
    floor_samples: int | None = None  # on this many, a file that loses half of it is ruined
    is_of_classes: bool = False  # so regret can stand in where the labels are too few
    is_of_boxes: bool = False  # so agreement can
    headline: str | None = None  # the metric that people quote in its place

    def drop(self, before: float, after: float) -> float:
        return before - after if self.higher_is_better else after - before


OF_THE_USER = Metric("metric", f"{_WORKER}.base:OfTheUser", unit="")

METRICS = {
    metric.name: metric
    for metric in (
        Metric("miou", f"{_WORKER}.classes:MeanIou", floor_samples=20, is_of_classes=True),
        Metric("top1", f"{_WORKER}.classes:Top1", floor_samples=20, is_of_classes=True),
        Metric("top5", f"{_WORKER}.classes:Top5"),
        Metric("map", f"{_WORKER}.boxes:MeanPrecision", floor_samples=20, is_of_boxes=True),
        Metric("map50", f"{_WORKER}.boxes:MeanPrecision50", is_of_boxes=True),
        Metric("entity_f1", f"{_WORKER}.entities:EntityF1", floor_samples=20, is_of_classes=True),
        Metric("entities_as_float", f"{_WORKER}.entities:EntitiesAsFloat", is_of_classes=True),
        Metric("answer_f1", f"{_WORKER}.spans:AnswerF1", floor_samples=20, is_of_classes=True),
        Metric("exact_match", f"{_WORKER}.spans:ExactMatch", is_of_classes=True),
        Metric("answers_as_float", f"{_WORKER}.spans:AnswersAsFloat", is_of_classes=True),
        Metric("rank_correlation", f"{_WORKER}.ranks:RankCorrelation", floor_samples=20),
        Metric("chrf", f"{_WORKER}.characters:ChrF", floor_samples=8),
        Metric("chrf_against_float", f"{_WORKER}.characters:ChrFAgainstFloat"),
        Metric("next_token", f"{_WORKER}.tokens:NextToken", floor_samples=20),
        Metric("perplexity", f"{_WORKER}.tokens:Perplexity", unit="", higher_is_better=False),
        # One clip has many words.
        Metric("word_accuracy", f"{_WORKER}.words:WordAccuracy", floor_samples=1, headline="wer"),
        Metric("wer", f"{_WORKER}.words:WordErrorRate", higher_is_better=False),
        Metric("words_as_float", f"{_WORKER}.words:WordsAsFloat"),
        Metric("wer_against_float", f"{_WORKER}.words:ErrorsAgainstFloat", higher_is_better=False),
    )
}


def metric_named(name: str | None) -> Metric:
    return METRICS.get(name or "", OF_THE_USER)
