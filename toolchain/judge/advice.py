"""What to do about a file that was refused, by the cause that its figures show."""

from collections.abc import Iterator

from toolchain.catalog.budgets import LEAST_SQNR_DB
from toolchain.judge.floors import value_outputs
from toolchain.judge.metric_gates import min_metric
from toolchain.output.manifest import Artifact
from toolchain.protocol.signatures import FEW_FOR_RANGES
from toolchain.recipe.targets import Gates, Target

_ON_A_PEDESTAL_DB = 20  # between an output's SQNR and that of what varies in it


def advice_on(
    artifact: Artifact, target: Target, gates: Gates, calibrated_on: int
) -> Iterator[str]:
    is_off = [name for name, is_on in target.repairs if not is_on and name != "stamps"]
    if artifact.culprits:
        tried = "" if "cpu_fallback" in is_off else "Leaving it on the CPU was not enough. "
        yield f"{tried}Write that step in another way, or move it into the app."
    if not (accuracy := artifact.evaluation):
        return
    if accuracy["float"]["gated"] and not all(
        it.passed for it in min_metric(accuracy["float"], gates)
    ):
        yield (
            "The float model is under `min_metric` itself. Check the weights, the labels and the "
            "preprocessing, or lower the gate."
        )
    if artifact.lost_in == "export":
        yield (
            "The loss comes from export: the graph differs from the module before it is quantized. "
            "Look for code that draws random numbers, or that acts otherwise while it is exported."
        )
    elif artifact.lost_in == "lowering":
        yield (
            "The loss comes from lowering: the graph passes before it is compiled. Try another "
            "precision."
        )
    elif artifact.lost_in == "quantization":
        yield f"The loss comes from quantization: {_in_quantization(artifact, target)}"
        is_static = target.described.precision(artifact.precision).kind == "static"
        if is_static and calibrated_on < FEW_FOR_RANGES:
            yield (
                f"The ranges come from only {calibrated_on} of the samples. Others may exceed "
                "them. Raise `data.calibration`, or add samples."
            )
    if over := [it.gate for it in artifact.gates if it.is_budget and not it.passed]:
        yield _about_the_budget(over[0])
    if artifact.lost_in and is_off:
        yield f"These repairs are off, and may be needed: {', '.join(is_off)}."


def _about_the_budget(gate: str) -> str:
    task = " If it scores classes, or gives boxes or an embedding, state `model.task`."
    return (
        "The recipe states no accuracy gate, so a budget applies. To accept a greater loss, set "
        f"the gate `{gate}`.{task if gate == 'min_sqnr_db' else ''}"
    )


def _in_quantization(artifact: Artifact, target: Target) -> str:
    accuracy, wider = artifact.evaluation, _wider(artifact, target)
    assert accuracy and accuracy["quantized"]
    failed = {it.gate for it in artifact.gates if not it.passed}
    outputs = value_outputs(accuracy["quantized"])
    ruined = {name: it for name, it in outputs.items() if it["sqnr_db"] < LEAST_SQNR_DB}
    if "keeps_peaks" in failed and target.observer == "moving-average":
        return "`observer: moving-average` clips rare peaks. Remove it."
    if "keeps_peaks" in failed:
        return (
            "rare or confident values are lost. If calibration saw no such sample, raise "
            f"`data.calibration` or add some. Otherwise {wider}."
        )
    if any((whole := it.get("part_of")) and whole not in ruined for it in ruined.values()):
        return (
            "a part of an output is far smaller than the rest, and shares a range with it. Return "
            f"it as an output of its own, from a layer of its own, or {wider}."
        )
    if "follows_input" in failed and any(
        (varying := it.get("varying_db")) is not None
        and it["sqnr_db"] > varying + _ON_A_PEDESTAL_DB
        for it in outputs.values()
    ):
        return (
            "an output varies by far less than its constant part, which takes up the range. Add "
            f"that constant in the app, or {wider}."
        )
    if failed == {"most_samples"}:
        return (
            "the samples differ so much in size that the small ones are rounded away. Normalize "
            f"each one in the loader and the app, or {wider}."
        )
    if failed == {"free_running"}:
        return (
            "each call is close, but its error grows as the driver feeds it back. If that does no "
            f"harm, gate a `data.metric` that shows it. Otherwise {wider}."
        )
    worst = next((it["module"] or it["op"] for it in accuracy["layers"]), None)
    layers = f" The worst layer is {worst}, and `overrides` can give it more bits." if worst else ""
    return f"rounding costs too much. To keep more bits, {wider}.{layers}"


def _wider(artifact: Artifact, target: Target) -> str:
    if not target.is_auto:
        return "set `precision: auto`"
    ladder = target.described.default_ladder(artifact.soc)
    widest = [it for it in ladder if not target.described.why_unsupported(artifact.soc, it)][-1]
    if any(it.precision == widest for it in artifact.rungs):
        return "build for another backend or SoC"
    return f"add {widest} to `ladder`" if target.ladder else "raise or remove `max_size`"
