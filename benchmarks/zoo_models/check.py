"""Judge files with plain `executorch.runtime` against the eager model, with no code of ptebuild's.

Runs in the locked environment. Reads a list of cases as JSON, and writes each one's verdicts into
the file that it names.
"""

import ctypes
import importlib
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from pathlib import Path

import executorch.kernels.quantized  # noqa: F401
import torch
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves

_inherited = {}  # by each fork, which keeps a file's crash from the others


def call(part, *first):
    file, _, name = part["reference"].partition(".py:")
    function = getattr(importlib.import_module(file), name)
    return function(*first, **part["args"], **{key: Path(it) for key, it in part["files"].items()})


def verdicts_on(case):
    """On samples that the build has not seen. A file's count of them is None for all."""
    model, data = call(case["model"]).eval(), call(case["data"], Path(case["root"]))
    counts = case["files"].values()
    unseen = islice(data.unseen(), None if None in counts else max(counts))
    samples = [[it.contiguous() for it in tree_leaves(each)] for each in unseen]
    with torch.no_grad():
        answers = [tree_leaves(model(*(it.clone() for it in each))) for each in samples]
    _inherited.update(case=case, model=model, answered=list(zip(samples, answers, strict=True)))
    for file in case["files"]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            try:
                is_right, found = pool.submit(judge, file).result()
            except BrokenProcessPool:
                is_right, found = False, "it crashes the runtime"
        yield file, {"is_right": is_right, "found": found}


def judge(file):
    # The emulator's idle threads would spin on the cores of the other checks.
    os.sched_setaffinity(0, [ctypes.CDLL(None).sched_getcpu()])
    case, runtime = _inherited["case"], Runtime.get()
    # ExecuTorch's Android library turns this on.
    runtime.backend_registry.set_option("XnnpackBackend", {"weight_cache_enabled": True})
    try:
        pairs = answers_of(
            runtime.load_program(file), _inherited["answered"][: case["files"][file]]
        )
    except RuntimeError as error:
        return False, f"it does not run: {str(error).splitlines()[0]}"
    for wanted, got in pairs:
        if forms(wanted) != forms(got):
            return False, f"it gives {forms(got)} for {forms(wanted)}"
    question = getattr(importlib.import_module("questions"), case["question"])
    return question(_inherited["model"], pairs)


def answers_of(program, answered):
    """A file with `sizes` has a method for each, and gets the samples that fit one."""
    pairs = []
    for name in sorted(program.method_names):
        method, size = program.load_method(name), name.partition("_")[2]
        shape = list(method.metadata.input_tensor_meta(0).sizes())
        fitting = [it for it in answered if not size or list(it[0][0].shape) == shape]
        assert fitting, f"no sample fits {name}"
        for inputs, wanted in fitting:
            got = method.execute([it.clone() for it in inputs])
            pairs.append((wanted, [it.clone() for it in got]))
    return pairs


def forms(tensors):
    return ", ".join(f"{str(it.dtype).removeprefix('torch.')}{list(it.shape)}" for it in tensors)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent))
    torch.set_num_threads(1)
    for each in json.loads(Path(sys.argv[1]).read_text()):
        Path(each["verdicts"]).write_text(json.dumps(dict(verdicts_on(each))))
