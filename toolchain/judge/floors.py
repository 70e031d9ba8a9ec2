"""The floors: what "broken" means for any model, whatever gates its recipe sets.

docs/explanation/accuracy.md gives the measurements behind each threshold.
"""

from collections.abc import Iterator

from toolchain.catalog.budgets import LEAST_SQNR_DB
from toolchain.output.manifest import GateResult
from toolchain.output.tokens import pooled_tokens, token_outputs
from toolchain.protocol.results import RUINED_SAMPLE_DB, Closeness, Comparison
from toolchain.recipe.targets import Gates

LEAST_VARYING_DB = 3.0
MOST_RUINED_SHARE = 0.25
MOST_OTHER_DECISIONS = 0.5  # as a share, which has to be undercut
FEWEST_TELLING_DECISIONS = 4  # unless all of them differ
SOUND_LOSS_IN_LOWERING_DB = 10.0  # a failed gate with more than this starts a search for the op
MOST_LOSS_IN_LOWERING_DB = 16.0
MOST_ERRORS_FOR_ONE_IN_THE_GRAPH = 10  # once the file differs in over a twentieth of its decisions
MOST_LOST_PEAKS = 1 / 3
MOST_KL_OF_ONE_METHOD = 3.0  # times the limit for all together, since it may see few tokens
MOST_KL = 0.7  # the perplexity doubles
CLOSE_ENOUGH_DB = 40.0  # from here on, a file is not held against its quantized graph


def value_outputs(figures: Comparison) -> dict[str, Closeness]:
    outputs = figures["outputs"].items()
    return {
        name: it for name, it in outputs if it.get("kind") not in ("decisions", "ranking", "ids")
    }


def _is_of_probed_tokens(output: Closeness) -> bool:
    """A call at a bound has few tokens, and a lone first token hardly moves a model's scores."""
    return "kl" in output and "run" in output


def divergence(figures: Comparison, gate: str, most: float) -> Iterator[GateResult]:
    """The methods that score tokens count together, and none may be far worse than the limit."""
    if not (outputs := token_outputs(figures)):
        return
    judged = [(" with ".join(outputs), pooled_tokens(outputs.values()), most)]
    if len(outputs) > 1:
        limit = most * MOST_KL_OF_ONE_METHOD if gate == "max_kl" else most
        singly = ((name, pooled_tokens([it]), limit) for name, it in outputs.items())
        judged += (it for it in singly if it[1].kl > limit)
    parts = ((name, it) for name, it in figures["outputs"].items() if "part_of" in it)
    judged += ((name, pooled_tokens([it]), most) for name, it in parts if "kl" in it)
    for name, (kl, agreement, tokens), limit in judged:
        detail = (
            f"output {name} has a KL divergence of {kl:.3g} on {tokens:,} tokens, and the most is "
            f"{limit:g}; top-1 agreement is {agreement:.3g}%"
        )
        yield GateResult(gate=gate, passed=kl <= limit, detail=detail, is_floor=gate != "max_kl")


def loss_in_lowering(output: Closeness) -> float:
    if output["sqnr_db"] >= CLOSE_ENOUGH_DB:
        return 0.0
    return output.get("graph_db", output["sqnr_db"]) - output["sqnr_db"]


def output_floors(figures: Comparison, least_as_float: float | None) -> Iterator[GateResult]:
    """Each floor is reported for the output that does worst by it."""
    values, count = value_outputs(figures), figures["samples"]
    yield from divergence(figures, "same_tokens", MOST_KL)
    yield from _follows_input(values)
    yield from _most_samples(values, count)
    yield from _same_decisions(figures["outputs"])
    yield from _keeps_peaks(values)
    yield from near_graph_and_float(figures, least_as_float)


def near_graph_and_float(figures: Comparison, least_as_float: float | None) -> Iterator[GateResult]:
    """These hold on any samples, however they were picked."""
    values = value_outputs(figures)
    if compared := {name: it for name, it in values.items() if "graph_db" in it}:
        name, worst = max(compared.items(), key=lambda it: loss_in_lowering(it[1]))
        yield _floor(
            "near_graph",
            loss_in_lowering(worst) <= MOST_LOSS_IN_LOWERING_DB,
            f"output {name} has {worst['sqnr_db']:.1f} dB, and {worst['graph_db']:.1f} dB in the "
            f"quantized graph; under {CLOSE_ENOUGH_DB:g} dB it may lose "
            f"{MOST_LOSS_IN_LOWERING_DB:g} dB",
        )
    for name, it in figures["outputs"].items():
        if name not in values and "graph_other_decisions" in it:
            other, graph = it["other_decisions"], it["graph_other_decisions"]
            most = max(MOST_ERRORS_FOR_ONE_IN_THE_GRAPH * (graph + 1), it["decisions"] // 20)
            detail = (
                f"output {name} differs from float in {other:,} decisions, and in {graph:,} in the "
                f"quantized graph; the most is {most:,}"
            )
            yield _floor("near_graph", other <= most, detail)
    if least_as_float is not None and values:
        name, worst = min(values.items(), key=lambda it: it[1]["sqnr_db"])
        yield _floor(
            "near_float",
            worst["sqnr_db"] >= least_as_float,
            f"output {name} has {worst['sqnr_db']:.1f} dB; the least at this precision is "
            f"{least_as_float:g} dB",
        )


def free_running(figures: Comparison, gates: Gates) -> Iterator[GateResult]:
    """A gate on a metric judges the same run, in the user's own terms."""
    if (figure := figures.get("driven_db")) is not None and not gates.judges_a_metric:
        least = LEAST_SQNR_DB if gates.min_sqnr_db is None else gates.min_sqnr_db
        detail = (
            f"fed its own answers by the driver, it has {figure:.1f} dB; the least is {least:g} dB"
        )
        yield _floor("free_running", figure >= least, detail)


def _keeps_peaks(values: dict[str, Closeness]) -> Iterator[GateResult]:
    def is_wrong(lost: int, every: int) -> bool:
        return lost > every * MOST_LOST_PEAKS and lost >= min(2, every)

    if counts := [(it["lost_peaks"], it["peaks"], n) for n, it in values.items() if "peaks" in it]:
        lost, every, name = max(counts, key=lambda it: (is_wrong(*it[:2]), it[0] / it[1]))
        yield _floor(
            "keeps_peaks",
            not is_wrong(lost, every),
            f"output {name} loses {lost:,} of float's {every:,} rare or confident values; the most "
            "is a third",
        )


def _follows_input(values: dict[str, Closeness]) -> Iterator[GateResult]:
    figures = [
        (db, name)
        for name, it in values.items()
        if (db := it.get("varying_db")) is not None and not _is_of_probed_tokens(it)
    ]
    if figures:
        figure, name = min(figures)
        yield _floor(
            "follows_input",
            figure >= LEAST_VARYING_DB,
            f"what varies between samples in output {name} has {figure:.1f} dB; the least is "
            f"{LEAST_VARYING_DB:g} dB",
        )


def _most_samples(values: dict[str, Closeness], count: int) -> Iterator[GateResult]:
    if values:
        name, worst = max(
            values.items(), key=lambda it: (it[1]["ruined_samples"], -it[1]["worst_db"])
        )
        most = max(1, int(count * MOST_RUINED_SHARE))
        yield _floor(
            "most_samples",
            worst["ruined_samples"] <= most,
            f"output {name} is under {RUINED_SAMPLE_DB:g} dB on {worst['ruined_samples']} of "
            f"{count} samples (median {worst['median_db']:.1f} dB, worst {worst['worst_db']:.1f} "
            f"dB); the most is {most}",
        )


def _same_decisions(outputs: dict[str, Closeness]) -> Iterator[GateResult]:
    def is_wrong(output: Closeness) -> bool:
        other, every = output["other_decisions"], output["decisions"]
        is_telling = other >= min(FEWEST_TELLING_DECISIONS, every)
        return is_telling and other >= every * MOST_OTHER_DECISIONS

    if deciding := {name: it for name, it in outputs.items() if it["decisions"]}:
        name, worst = max(
            deciding.items(),
            key=lambda it: (is_wrong(it[1]), it[1]["other_decisions"] / it[1]["decisions"]),
        )
        yield _floor(
            "same_decisions",
            not is_wrong(worst),
            f"output {name} differs from float in {worst['other_decisions']:,} of "
            f"{worst['decisions']:,} decisions; it has to be under half",
        )


def _floor(name: str, passed: bool, detail: str) -> GateResult:
    return GateResult(gate=name, passed=passed, detail=detail, is_floor=True)
