"""Choose the samples by the seed, and load each once to learn that it is sound."""

import hashlib
import heapq

import torch
from safetensors.torch import save_file

from toolchain.protocol import EXAMPLE_FILE, DrawJob, Result, Sample
from toolchain.worker.data.samples import Samples, inputs_digest, signature
from toolchain.worker.determinism import pin_torch
from toolchain.worker.errors import InputError
from toolchain.worker.process.leaks import DescriptorGuard, MemoryGuard, endlessly
from toolchain.worker.process.task import Context


def draw_indices(seed: int, available: int, wanted: int) -> list[int]:
    """Ranked by hash: no library's generator is involved, and a longer draw extends a shorter."""

    def rank(index: int) -> bytes:
        return hashlib.sha256(f"{seed}:{index}".encode()).digest()

    return heapq.nsmallest(wanted, range(available), key=rank)


def run(job: DrawJob, context: Context) -> Result:
    pin_torch()
    samples = Samples(job["data"], job["seed"], context)
    if not len(samples):
        raise InputError("the loader found no samples; check `data.source` and `data.args`")
    indices = draw_indices(job["seed"], len(samples), job["calibration"] + job["evaluation"])
    descriptors = DescriptorGuard(lambda: endlessly(samples.load, indices), context)
    memory = MemoryGuard(context)
    drawn: list[Sample] = []
    expected = ""
    for index in indices:
        inputs = samples.load(index).inputs
        if not drawn:
            expected = signature(inputs)
            save_file({str(n): it for n, it in enumerate(inputs)}, context.out / EXAMPLE_FILE)
        if signature(inputs) != expected:
            raise InputError(
                f"its inputs are {signature(inputs)}, and those of sample {drawn[0]['id']} are "
                f"{expected}. A .pte takes one shape and dtype; resize or pad in the loader."
            )
        if any(torch.isnan(tensor).any() for tensor in inputs):
            raise InputError("its inputs hold NaN; mend the sample or the loader")
        drawn.append(Sample(index=index, id=samples.id_of(index), sha256=inputs_digest(inputs)))
        context.reporter.progress(len(drawn), len(indices))
        descriptors.after_sample()
        memory.after_sample()
    context.reporter.sample(None)
    memory.report()
    return {
        "available": len(samples),
        "calibration": drawn[: job["calibration"]],
        "evaluation": drawn[job["calibration"] :],
    }
