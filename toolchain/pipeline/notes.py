"""What a finished build tells the user besides its verdict, above all what it did not prove."""

import math
from collections.abc import Iterator

from toolchain.pipeline.floors import value_outputs
from toolchain.pipeline.gates import waives_floors
from toolchain.protocol.results import Accuracy
from toolchain.recipe.load import RecipeFile
from toolchain.recipe.loaders import LOADER_ARGS
from toolchain.recipe.targets import Gates
from toolchain.record.manifest import CPU_REPAIR, Artifact, Manifest


def notes_on(loaded: RecipeFile, manifest: Manifest) -> list[str]:
    notes = [*_about_the_recipe(loaded, manifest)]
    for artifact in manifest.artifacts:
        notes += _about_a_file(artifact, loaded.recipe.gates_for(artifact.target))
        notes += _about_the_float_model(artifact.evaluation) if artifact.evaluation else []
    return [*dict.fromkeys(notes), *(f"Warning: {it}" for it in manifest.run["warnings"])]


def _about_the_recipe(loaded: RecipeFile, manifest: Manifest) -> Iterator[str]:
    data = loaded.recipe.data
    calibrated, evaluated = len(manifest.calibration.samples), len(manifest.evaluation.samples)
    if calibrated and calibrated + evaluated < data.calibration + data.evaluation:
        yield (
            f"The recipe asks for {data.calibration} + {data.evaluation} samples, and there are "
            f"only {calibrated + evaluated}. All are used: {calibrated} calibrate, {evaluated} "
            "evaluate."
        )
    typed = loaded.document.values["data"].get("args", {})
    if data.loader in LOADER_ARGS and "normalize" in data.args and not typed.get("normalize"):
        yield "`data.args.normalize` is not set, so the model gets pixels from 0 to 1."
    if manifest.evaluation.floor_samples:
        yield "The accuracy figures come from calibration samples, so they are optimistic."
    if manifest.evaluation.waived:
        yield "`evaluation: 0`: each file was loaded, but its accuracy was not checked."
    if unused := manifest.artifacts[0].unused_weights:
        yield f"The model has no use for {len(unused)} of the weights' keys, such as {unused[0]}."


def _about_a_file(artifact: Artifact, gates: Gates) -> Iterator[str]:
    for selector in artifact.idle_overrides:
        yield f"{artifact.label}: the override for {selector} changes nothing."
    for repair in artifact.repairs:
        if repair["repair"] == CPU_REPAIR:
            yield f"{artifact.label}: {repair['detail']}"
    if not (file := artifact.evaluation and artifact.evaluation["pte"]):
        return
    if waives_floors(gates):
        yield f"{artifact.target}: `min_sqnr_db` is so low that every accuracy floor is waived."
    if gates.min_sqnr_db is not None and not value_outputs(file):
        yield "`min_sqnr_db` proved nothing: every output is ids or flags, judged by agreement."


def _about_the_float_model(accuracy: Accuracy) -> Iterator[str]:
    if why := accuracy["why_no_metric"]:
        yield f"There is no metric: {why}. Correct the labels, or set `data.metric`."
    if not (figures := accuracy["quantized"] or accuracy["pte"]):
        return
    outputs = figures["outputs"].items()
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
