"""Prints the tokens a second of each file that is named. The files take turns."""

import sys
import time
from statistics import median

import executorch.extension.llm.custom_ops.custom_ops
import executorch.kernels.quantized  # noqa: F401
import torch
from executorch.runtime import Runtime

if __name__ == "__main__":
    programs = [Runtime.get().load_program(file) for file in sys.argv[1:]]
    methods = [program.load_method("forward") for program in programs]
    seconds = [[] for _ in methods]
    for position in range(256):
        for method, own in zip(methods, seconds, strict=True):
            started = time.perf_counter()
            method.execute([torch.tensor([[100 + position]]), torch.tensor([position])])
            own.append(time.perf_counter() - started)
    print("\n" + " ".join(str(1 / median(own)) for own in seconds))
