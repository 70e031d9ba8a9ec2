"""A file against its model, through plain `executorch.runtime`: check.py CASE SAMPLES MOST FILE."""

import json
import os
import sys
from itertools import islice
from multiprocessing import get_context

import executorch.kernels.quantized  # noqa: F401
import torch
from executorch.runtime import Runtime
from originals import original


@torch.no_grad()
def answers(first):
    """The emulator's work is serial and its idle threads spin, so each copy gets one core."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[first]])
    method = Runtime.get().load_program(file).load_method("forward")
    return [
        (model(*inputs).tolist(), method.execute([it.contiguous() for it in inputs])[0].tolist())
        for inputs in islice(samples_of(source), first, int(most), cores)
    ]


if __name__ == "__main__":
    case, source, most, file = sys.argv[1:]
    (model, samples_of), cores = original(json.loads(case)), len(os.sched_getaffinity(0))
    with get_context("fork").Pool(cores) as pool:
        shares = pool.map(answers, range(cores))
    pairs = [[*map(torch.tensor, it)] for share in shares for it in share]
    wanted, got = (torch.cat(it) for it in zip(*pairs, strict=True))
    chances = wanted.softmax(1)
    regrets = 100 * (chances.amax(1) - chances.gather(1, got.argmax(1, keepdim=True))[:, 0])
    figures = {
        "samples": len(pairs),
        "regret": float(regrets.mean()),
        "error": float(regrets.std() / len(pairs) ** 0.5),
        "agreement": float(100 * (regrets == 0).float().mean()),
        "cosine": float(torch.cosine_similarity(wanted, got).mean()),
    }
    print("\n" + json.dumps(figures))
