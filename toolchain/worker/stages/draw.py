"""Choose the samples by the seed, and load each once to learn that it is sound."""

import hashlib
import heapq
import shutil

import torch

from toolchain.protocol import ASSET_PREFIX
from toolchain.protocol.jobs import DrawJob, Sample
from toolchain.protocol.results import DrawResult
from toolchain.worker.core.calls import Inputs, inputs_digest, signature
from toolchain.worker.core.determinism import pin_torch
from toolchain.worker.core.errors import InputError
from toolchain.worker.core.licenses import installed_licenses
from toolchain.worker.data.samples import Samples
from toolchain.worker.models.assets import assets_of
from toolchain.worker.process.context import Context
from toolchain.worker.process.leaks import DescriptorGuard, MemoryGuard, endlessly


def draw_indices(seed: int, available: int, wanted: int) -> list[int]:
    """Ranked by hash: no library's generator is involved, and a longer draw extends a shorter."""

    def rank(index: int) -> bytes:
        return hashlib.sha256(f"{seed}:{index}".encode()).digest()

    return heapq.nsmallest(wanted, range(available), key=rank)


def run(job: DrawJob, context: Context) -> DrawResult:
    pin_torch()
    licenses = installed_licenses()  # before the user's code joins the path
    samples = Samples(job["data"], job["seed"], context)
    if not len(samples):
        raise InputError("the loader found no samples; check `data.source` and `data.args`")
    indices = draw_indices(job["seed"], len(samples), job["calibration"] + job["evaluation"])
    descriptors = DescriptorGuard(lambda: endlessly(samples.load, indices), context)
    memory = MemoryGuard(context)
    drawn: list[Sample] = []
    first: Inputs = ()
    for index in indices:
        inputs = samples.load(index).inputs
        drawn.append(Sample(index=index, id=samples.id_of(index), sha256=inputs_digest(inputs)))
        first = first or inputs
        _require_sound(inputs, inputs if job["shapes_may_differ"] else first, drawn[0]["id"])
        context.messenger.progress(len(drawn), len(indices))
        descriptors.after_sample()
        memory.after_sample()
    context.messenger.sample(None)
    memory.report()
    if assets := job["assets_from"]:
        for file in assets_of(context.work / assets):
            shutil.copyfile(file, context.out / f"{ASSET_PREFIX}{file.name}")
    return {
        "truncated": [index for index in indices if samples.is_truncated(index)],
        "available": len(samples),
        "calibration": drawn[: job["calibration"]],
        "evaluation": drawn[job["calibration"] :],
        "licenses": licenses,
        "preprocessing": samples.preprocessing(),
        "normalization": samples.normalization(),
        "labels": samples.class_names(),
        "label_ids": samples.class_ids(),
    }


def _require_sound(inputs: Inputs, example: Inputs, first_sample: str) -> None:
    if signature(inputs) != signature(example):
        raise InputError(
            f"its inputs are {signature(inputs)}, and those of sample {first_sample} are "
            f"{signature(example)}. A .pte takes one shape and dtype; resize or pad in the loader, "
            "or state the axes that vary under `model.methods.forward.dynamic`."
        )
    if any(torch.isnan(tensor).any() for tensor in inputs):
        raise InputError("its inputs hold NaN; mend the sample or the loader")
