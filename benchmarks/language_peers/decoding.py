"""Prints the tokens a second of each file that is named.

The files take turns token by token, since a machine's speed drifts. Each round has a new process
and the other order, since even two copies of a file differ by several percent in one process.
"""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

TOKENS, ROUNDS = 256, 6


def tokens_a_second(files):
    import executorch.extension.llm.custom_ops.custom_ops
    import executorch.kernels.quantized  # noqa: F401
    import torch
    from executorch.runtime import Runtime

    programs = {file: Runtime.get().load_program(file) for file in files}
    methods = {file: program.load_method("forward") for file, program in programs.items()}
    seconds = {file: [] for file in files}
    for position in range(TOKENS):
        for file, method in methods.items():
            started = time.perf_counter()
            method.execute([torch.tensor([[100 + position]]), torch.tensor([position])])
            seconds[file].append(time.perf_counter() - started)
    return {file: 1 / median(own) for file, own in seconds.items()}


if __name__ == "__main__":
    files, rounds = sys.argv[1:], []
    for number in range(ROUNDS):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            rounds.append(pool.submit(tokens_a_second, files[:: (-1) ** number]).result())
        print("A round:", *(f"{rounds[-1][file]:.1f}" for file in files), file=sys.stderr)
    print("\n" + " ".join(str(sum(it[file] for it in rounds) / ROUNDS) for file in files))
