"""A file against its model, through plain `executorch.runtime`: check.py CASE SAMPLES MOST FILE."""

import json
import sys
from itertools import islice

import executorch.kernels.quantized  # noqa: F401
import torch
from executorch.runtime import Runtime
from originals import original

if __name__ == "__main__":
    case, source, most, file = sys.argv[1:]
    model, samples_of = original(json.loads(case))
    method = Runtime.get().load_program(file).load_method("forward")
    with torch.no_grad():
        pairs = [
            (model(*inputs), method.execute([it.contiguous() for it in inputs])[0].clone())
            for inputs in islice(samples_of(source), int(most))
        ]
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
