"""Compare the answers of the quantized graph and of the file with the module's."""

import json
from typing import Literal

from toolchain.protocol.jobs import CompareJob, Plan, Sample
from toolchain.protocol.results import FAITHFUL_DB, CompareResult, Texts, WorstSample
from toolchain.protocol.signatures import SAMPLES_TO_SHOW
from toolchain.worker.measure.comparisons import Comparisons, Scored
from toolchain.worker.measure.pictures import thumbnail
from toolchain.worker.process.context import Context
from toolchain.worker.process.fan_out import fan_out
from toolchain.worker.search.forms import Forms
from toolchain.worker.search.layers import with_weights, worst_of
from toolchain.worker.stages.set_up import set_up_backend

WORST_SAMPLES = 4
_NO_METHOD_FOR_A_SIZE = "the target's `sizes` lack those of the samples, which the app has to pad"

Worst = list[tuple[float, Sample]]


def run(job: CompareJob, context: Context) -> CompareResult:
    plan: Plan = json.loads((context.work / job["plan"]).read_text())
    backend = set_up_backend(plan["backend"], job["sdk"])
    result, forms, worst = compared(job, context)
    faithful = list[float]()
    each = forms.evaluation.each([sample for _, sample in worst])
    for (figure, sample), scripted in zip(worst, each, strict=True):
        if not result["worst_samples"]:
            layers = forms.layers(scripted, backend, plan)
            result["layers"], result["layer_errors"] = worst_of(layers), with_weights(layers)
        # One sample may differ by a tie, which two kernels break differently.
        if not faithful or (len(faithful) == 1 and faithful[0] < FAITHFUL_DB):
            faithful.append(forms.export_db(sample, scripted))
        inputs = scripted.loaded.inputs
        picture = thumbnail(inputs, forms.detections(sample, inputs))
        result["worst_samples"].append(
            WorstSample(id=sample["id"], sqnr_db=figure, picture=picture)
        )
    if faithful:
        result["export_db"] = max(faithful)
    return result


def compared(job: CompareJob, context: Context) -> tuple[CompareResult, Forms, Worst]:
    """The worst samples are the file's, or without one the quantized graph's."""
    samples, figures, texts = job["samples"], list[tuple[int, float, Sample]](), list[Texts]()
    forms = Forms(job, context)
    drawn, picked = (Comparisons(forms.reference, forms.metrics, job["metric"]) for _ in range(2))
    # Helpers score the samples. The outputs are summed here, in the order of the samples.
    for position, sent in enumerate(fan_out(forms.score, samples, context)):
        sample, is_drawn = samples[position], position < job["drawn"]
        views, scored = forms.views(sample), {it: Scored(*sent[it]) for it in sent}
        least = (drawn if is_drawn else picked).add(views, scored)
        if not is_drawn and sample in forms.reference["unusual"]:
            drawn.add_peaks(views)
        if least:
            form: Literal["pte", "quantized"] = "pte" if "pte" in least else "quantized"
            figures.append((-scored[form].strays, least[form], sample))
        if position < min(SAMPLES_TO_SHOW, job["drawn"]):
            texts += forms.texts(sample)
    floats, why = drawn.totals("float"), _NO_METHOD_FOR_A_SIZE if drawn.lacks_results else None
    result = CompareResult(
        float=floats.scores(),
        why_no_metric=None if floats.gated else next(iter(floats.unfit.values()), why),
        quantized=drawn.comparison("quantized"),
        pte=drawn.comparison("pte"),
        lowering=drawn.comparison("lowering"),
        picked=picked.comparison("pte"),
        layers=[],
        worst_samples=[],
        classes=drawn.classes,
    )
    if texts:
        result["texts"] = texts
    if result["pte"] and "driven_db" in result["pte"]:
        result["driven_db"] = result["pte"]["driven_db"]
    return result, forms, [it[1:] for it in sorted(figures, key=lambda it: it[:2])[:WORST_SAMPLES]]
