"""What a finished build tells the user besides its verdict, above all what it did not prove."""

import math
from collections.abc import Iterator

from toolchain.judge.floors import value_outputs
from toolchain.judge.metric_gates import LEAST_TELLING_MAP
from toolchain.output.manifest import CPU_REPAIR, Artifact, Manifest
from toolchain.protocol.results import Accuracy
from toolchain.protocol.signatures import CALLS_WITHOUT_A_DRIVER
from toolchain.recipe.schema import Recipe
from toolchain.recipe.targets import Gates
from toolchain.recipe.units import format_size


def notes_on(recipe: Recipe, manifest: Manifest) -> list[str]:
    notes = [*_about_the_recipe(recipe, manifest)]
    for artifact in manifest.artifacts:
        notes += _about_a_file(artifact, recipe.gates_for(artifact.target))
        notes += _about_the_float_model(artifact.evaluation) if artifact.evaluation else []
    return [*dict.fromkeys(notes), *(f"Warning: {it}" for it in manifest.run["warnings"])]


def _about_the_recipe(recipe: Recipe, manifest: Manifest) -> Iterator[str]:
    data = recipe.data
    calibrated, evaluated = len(manifest.calibration.samples), len(manifest.evaluation.samples)
    if calibrated and calibrated + evaluated < data.calibration + (data.evaluation or 0):
        yield (
            f"The recipe asks for {data.calibration} + {recipe.evaluation_count} samples, "
            f"and there are only {calibrated + evaluated}. All are used: {calibrated} calibrate, "
            f"{evaluated} evaluate."
        )
    if cut := len(manifest.calibration.truncated) + len(manifest.evaluation.truncated):
        key = "model.args.seconds" if recipe.model.hub and recipe.model.layout == "ctc" else None
        key = "data.args.tokens" if data.loader == "text" else key
        advice = f" Raise `{key}` to keep more." if key else ""
        yield f"{cut} of the {calibrated + evaluated} samples were too long, and were cut.{advice}"
    if manifest.evaluation.floor_samples:
        yield "The accuracy figures come from calibration samples, so they are optimistic."
    if manifest.evaluation.waived:
        yield "`evaluation: 0`: each file was loaded, but its accuracy was not checked."
    keeps_state = any(it["state"] for each in manifest.artifacts for it in each.methods)
    if keeps_state and not recipe.model.has_a_driver:
        yield (
            f"The model keeps state, which was checked over just {CALLS_WITHOUT_A_DRIVER} "
            "calls with unrelated samples. Add a `model.driver` that calls it as the app will."
        )
    if unused := manifest.artifacts[0].unused_weights:
        yield f"The model has no use for {len(unused)} of the weights' keys, such as {unused[0]}."


def _about_a_file(artifact: Artifact, gates: Gates) -> Iterator[str]:
    for selector in artifact.idle_overrides:
        yield f"{artifact.label}: the override for {selector} changes nothing."
    for repair in artifact.repairs:
        if repair["repair"] == CPU_REPAIR:
            yield f"{artifact.label}: {repair['detail']}"
    if (worst := artifact.worst_spill) and worst[0] and gates.max_spill is None:
        yield (
            f"Warning: {artifact.label}: each call of {worst[1]} spills {format_size(worst[0])} "
            "from the NPU's own memory to main memory, which costs time and power. Smaller inputs "
            "or fewer bits spill less. To accept this much, set the gate `max_spill`."
        )
    if artifact.judged_twin:
        yield (
            f"{artifact.label}: this file shares weights, so it cannot run here. The figures are "
            "those of a twin that does not share them."
        )
    if not artifact.evaluation or not (file := artifact.evaluation["pte"]):
        return
    if gates.waives_floors:
        yield f"{artifact.target}: `min_sqnr_db` is so low that every accuracy floor is waived."
    if gates.min_sqnr_db is not None and not value_outputs(file):
        yield "`min_sqnr_db` proved nothing: every output is ids or flags, judged by agreement."


def _about_the_float_model(accuracy: Accuracy) -> Iterator[str]:
    if why := accuracy["why_no_metric"]:
        yield f"There is no metric: {why}. Correct the labels, or set `data.metric`."
    if not (figures := accuracy["quantized"] or accuracy["pte"]):
        return
    # An extra run may have a single call, and a part may be constant.
    outputs = [it for it in figures["outputs"].items() if not it[1].keys() & {"run", "part_of"}]
    still = [name for name, it in outputs if it["varying_db"] is None and not it["reference_nan"]]
    if figures["samples"] == 1:
        yield "One sample proves nothing about whether a file follows its input; evaluate more."
    elif still:
        yield (
            f"The float model's output {', '.join(still)} never varies, or barely, over the "
            f"{figures['samples']} samples, so the check that a file follows its input proved "
            "nothing there. Check the weights and the data."
        )
    scores, classes = accuracy["float"], accuracy.get("classes")
    if classes and (top1 := scores["metrics"].get("top1")) is not None:
        chance, count = 100 / classes, scores["scored_samples"]
        if top1 <= chance + 2 * math.sqrt(chance * (100 - chance) / count):
            yield (
                f"The float model's top-1 of {top1:.3g}% on {count} samples is no better than "
                f"chance ({chance:.3g}%), so the metric proved nothing. Check the weights, the "
                "labels and the preprocessing."
            )
    if scores["metrics"].get("map", LEAST_TELLING_MAP) < LEAST_TELLING_MAP:
        yield (
            f"The float model's mAP is only {scores['metrics']['map']:.2g}, so the metric proved "
            "nothing. Check the weights, the preprocessing and the order of the classes."
        )
