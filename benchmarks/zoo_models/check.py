"""Judge files with plain `executorch.runtime` against the eager model, with no code of ptebuild's.

Runs in the locked environment. Reads a list of cases as JSON, and writes a verdict for each file.
"""

import importlib
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import executorch.kernels.quantized  # noqa: F401
import torch
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves

SAMPLES = 6


def call(part, *first):
    file, _, name = part["reference"].partition(".py:")
    function = getattr(importlib.import_module(file), name)
    return function(*first, **part["args"], **{key: Path(it) for key, it in part["files"].items()})


def judge(case, file):
    """On samples that the build has not seen."""
    model, data = call(case["model"]).eval(), call(case["data"], Path(case["root"]))
    program = Runtime.get().load_program(file)
    method, pairs = program.load_method("forward"), []
    for index in [it for it in range(len(data)) if it not in case["seen"]][:SAMPLES]:
        inputs = [it.contiguous() for it in tree_leaves(data[index][0])]
        with torch.no_grad():
            pairs.append(
                list(zip(tree_leaves(model(*inputs)), method.execute(inputs), strict=True))
            )
    figures, is_right = [], True
    for output in zip(*pairs, strict=True):
        wanted, got = (torch.stack(side) for side in zip(*output, strict=True))
        if wanted.is_floating_point():
            figures.append(
                float(20 * (wanted.norm() / (wanted - got).norm()).log10().clamp(max=200))
            )
            is_right &= figures[-1] >= 5 and follows(wanted.double(), got.double())
        elif wanted.dim() == 3:  # ranked ids, in any order
            is_right &= float((wanted[..., None] == got[..., None, :]).any(-1).float().mean()) > 0.5
        else:
            is_right &= float((wanted == got).float().mean()) > 0.5
    return {"is_right": is_right, "sqnr_db": min(figures, default=None)}


def follows(wanted, got):
    """Whether the two move together from sample to sample."""
    one, other = ((it - it.mean(0)).flatten() for it in (wanted, got))
    is_constant = float(one.norm()) <= 1e-5 * float(wanted.norm())
    return is_constant or float(one @ other) > 0.5 * float(one.norm() * other.norm())


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent))
    verdicts = {}
    for case in json.loads(Path(sys.argv[1]).read_text()):
        for file in case["files"]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                verdicts[file] = pool.submit(judge, case, file).result()
    Path(sys.argv[2]).write_text(json.dumps(verdicts))
